#ifndef HEDDLE_TILE_ENUMS
#define HEDDLE_TILE_ENUMS

include "dialects/Enum.td"

def Tile_Unit : Heddle_Enum<"Unit", "what computes a product", "::heddle::tile",
                            ["Wgmma", "Mma", "Fma"]>;

def Tile_Engine : Heddle_Enum<"Engine", "what copies into shared memory", "::heddle::tile",
                              ["Tma", "Async"]>;

def Tile_Eviction : Heddle_Enum<"Eviction", "how soon the L2 drops what was read", "::heddle::tile",
                                ["Normal", "First", "Last"]>;

def Tile_Identity : Heddle_Enum<"Identity", "a place in the grid", "::heddle::tile",
                                ["Cluster", "Clusters", "Rank", "Consumer", "Warpgroup"]>;

#endif
