/* Expat salts its hash tables with these. The NaCl targets lack them, and a fixed salt makes runs alike. */
void srand(unsigned seed) {}
int rand(void) { return 12345; }
