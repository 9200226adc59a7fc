#ifndef HEDDLE_LANE_ENUMS
#define HEDDLE_LANE_ENUMS

include "dialects/Enum.td"

def Lane_Scope : Heddle_Enum<"Scope", "threads that wait for each other", "::heddle::lane",
                             ["Warp", "Block", "Cluster"]>;

def Lane_ShuffleMode : Heddle_Enum<"ShuffleMode", "the lane that a shuffle reads", "::heddle::lane",
                               ["Up", "Xor"]>;

#endif
