/* A driver from before tensor maps. */
__attribute__((visibility("default"))) int cuDriverGetVersion(int *version) {
  *version = 11080;
  return 0;
}
