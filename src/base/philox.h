/* The constants of Philox 4x32-10, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3". Every back end
 * draws with it, so a seed gives the same numbers on all of them. A block gives four float32 draws, one from each
 * word, or one 64-bit draw from its first two words. */
#ifndef KEEL_BASE_PHILOX_H
#define KEEL_BASE_PHILOX_H

#define PHILOX_ROUNDS 10
#define PHILOX_MULTIPLIER_0 0xD2511F53U
#define PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define PHILOX_KEY_STEP_0 0x9E3779B9U
#define PHILOX_KEY_STEP_1 0xBB67AE85U

#endif
