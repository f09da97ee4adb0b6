//! The allow-list's part for AVX-512: x86-64-v4, IFMA, VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ, BF16, GFNI, VAES and VPCLMULQDQ.
//!
//! The rows read as those of [`crate::allow_list`] do. The comments leave out each name's `v` and its element size.
//! No row is a stack probe, since a masked access need not fault.

use crate::table::*;

/// The instructions on mask registers, which have a VEX prefix.
#[rustfmt::skip]
pub(crate) const MASKS: &[Row] = &[
    // kand, kandn, kor, kxnor, kxor, kadd; kunpck
    row(V0F, NP | P66, "41 42 45-47 4a", REG, L1 | MASK_REG | VVVV | MASK_VVVV),
    row(V0F, NP,       "4b",             REG, L1 | MASK_REG | VVVV | MASK_VVVV),
    row(V0F, P66,      "4b",             REG, L1 | MASK_REG | VVVV | MASK_VVVV | W0),
    // knot, kortest, ktest; kshiftr, kshiftl
    row(V0F, NP | P66, "44 98 99",       REG, L0 | MASK_REG),
    row(V3A, P66,      "30-33",          REG, L0 | MASK_REG | IB),
    // kmov: loads, stores, and from and to general registers
    row(V0F, NP | P66, "90",             ANY, L0 | MASK_REG),
    row(V0F, NP | P66, "91",             MEM, L0 | MASK_REG),
    row(V0F, NP | P66, "92",             REG, L0 | MASK_REG | W0),
    row(V0F, PF2,      "92",             REG, L0 | MASK_REG),
    row(V0F, NP | P66, "93",             REG, L0 | SETS_REG | W0),
    row(V0F, PF2,      "93",             REG, L0 | SETS_REG),
];

const SCALAR: u8 = PF3 | PF2;
/// Packed floating-point arithmetic.
const FLOATS: u64 = BROADCASTS | ROUNDS;
/// It moves part of one 128-bit register.
const PART: u64 = L0 | NO_MASK;

/// The instructions that have an EVEX prefix.
#[rustfmt::skip]
pub(crate) const EVEX: &[Row] = &[
    // movup, movap and movdq: loads, then stores
    row(D0F, NP,           "10 28",       ANY, 0),
    row(Q0F, P66,          "10 28",       ANY, 0),
    row(E0F, P66 | SCALAR, "6f",          ANY, 0),
    row(D0F, NP,           "11 29",       ANY, STORES),
    row(Q0F, P66,          "11 29",       ANY, STORES),
    row(E0F, P66 | SCALAR, "7f",          ANY, STORES),
    // movss and movsd: loads, then stores
    row(D0F, PF3,          "10",          MEM, L0),
    also(                                 REG, L0 | VVVV),
    row(Q0F, PF2,          "10",          MEM, L0),
    also(                                 REG, L0 | VVVV),
    row(D0F, PF3,          "11",          MEM, L0 | STORES),
    also(                                 REG, L0 | VVVV),
    row(Q0F, PF2,          "11",          MEM, L0 | STORES),
    also(                                 REG, L0 | VVVV),
    // movd, movq
    row(E0F, P66,          "6e",          ANY, PART),
    row(E0F, P66,          "7e",          ANY, PART | SETS_RM),
    row(Q0F, P66,          "d6",          ANY, PART),
    row(Q0F, PF3,          "7e",          ANY, PART),
    // movlp, movhp, movhlps and movlhps: loads, then stores
    row(D0F, NP,           "12 16",       ANY, PART | VVVV),
    row(Q0F, P66,          "12 16",       MEM, PART | VVVV),
    row(D0F, NP,           "13 17",       MEM, PART),
    row(Q0F, P66,          "13 17",       MEM, PART),
    // movsldup, movshdup; movddup
    row(D0F, PF3,          "12 16",       ANY, 0),
    row(Q0F, PF2,          "12",          ANY, 0),
    // movntp, movntdq, movntdqa
    row(D0F, NP,           "2b",          MEM, NO_MASK),
    row(Q0F, P66,          "2b",          MEM, NO_MASK),
    row(D0F, P66,          "e7",          MEM, NO_MASK),
    row(D38, P66,          "2a",          MEM, NO_MASK),
    // pmovsx, pmovzx; pmov, pmovs and pmovus, which narrow
    row(E38, P66,          "20-24 30-34", ANY, 0),
    row(D38, P66,          "25 35",       ANY, 0),
    row(D38, PF3,    "10-15 20-25 30-35", ANY, STORES),
    // expand; compress; gather; scatter
    row(E38, P66,          "62 88 89",    ANY, 0),
    row(E38, P66,          "63 8a 8b",    ANY, STORES),
    row(E38, P66,          "90-93",       SIB, GATHER),
    row(E38, P66,          "a0-a3",       SIB, GATHER | STORES),

    // broadcast: of an element, of a general register, of several elements
    row(D38, P66,          "18 58 78 79", ANY, 0),
    row(E38, P66,          "59",          ANY, 0),
    row(E38, P66,          "19",          ANY, L1 | L2),
    row(D38, P66,          "7a 7b",       REG, 0),
    row(E38, P66,          "7c",          REG, 0),
    row(E38, P66,          "1a 5a",       MEM, L1 | L2),
    row(E38, P66,          "1b 5b",       MEM, L2),
    // pbroadcastm; pmovm2; pmov2m
    row(D38, PF3,          "3a",          REG, NO_MASK),
    row(Q38, PF3,          "2a",          REG, NO_MASK),
    row(E38, PF3,          "28 38",       REG, NO_MASK),
    row(E38, PF3,          "29 39",       REG, NO_MASK | MASK_REG),
    // pinsr, insertps; pextr, extractps
    row(E0F, P66,          "c4",          ANY, IB | PART | VVVV),
    row(E3A, P66,          "20 22",       ANY, IB | PART | VVVV),
    row(D3A, P66,          "21",          ANY, IB | PART | VVVV),
    row(E0F, P66,          "c5",          REG, IB | PART | SETS_REG),
    row(E3A, P66,          "14-17",       ANY, IB | PART | SETS_RM),
    // insert and extract, of 128 and of 256 bits
    row(E3A, P66,          "18 38",       ANY, IB | L1 | L2 | VVVV),
    row(E3A, P66,          "1a 3a",       ANY, IB | L2 | VVVV),
    row(E3A, P66,          "19 39",       ANY, IB | L1 | L2 | STORES),
    row(E3A, P66,          "1b 3b",       ANY, IB | L2 | STORES),

    // pshufhw, pshuflw; pshufd; permilp with an immediate; permq, permpd
    row(E0F, SCALAR,       "70",          ANY, IB),
    row(D0F, P66,          "70",          ANY, IB | BROADCASTS),
    row(D3A, P66,          "04",          ANY, IB | BROADCASTS),
    row(Q3A, P66,          "05",          ANY, IB | BROADCASTS),
    row(Q3A, P66,          "00 01",       ANY, IB | L1 | L2 | BROADCASTS),
    // shufp; shuf of 128 bits; perm; palignr
    row(D0F, NP,           "c6",          ANY, IB | VVVV | BROADCASTS),
    row(Q0F, P66,          "c6",          ANY, IB | VVVV | BROADCASTS),
    row(E3A, P66,          "23 43",       ANY, IB | L1 | L2 | VVVV | BROADCASTS),
    row(E38, P66,          "16 36",       ANY, L1 | L2 | VVVV | BROADCASTS),
    row(E3A, P66,          "0f",          ANY, IB | VVVV),

    // On bytes and words: arithmetic, shifts, packing, unpacking, blends and permutations
    row(E0F, P66, "60 61 63 67-69 d1 d5 d8-da dc-de e0-e5 e8-ea ec-ee f1 f5 f8 f9 fc fd", ANY, VVVV),
    row(E38, P66, "00 04 0b 38 3a 3c 3e 66 75 7d 8d", ANY, VVVV),
    row(Q38, P66, "10-12 70 72",                      ANY, VVVV),
    // On doublewords and quadwords: the same, logic, rotations, permilp, dot products and IFMA
    row(D0F, P66, "62 6a 6b fa fe",                   ANY, VVVV | BROADCASTS),
    row(Q0F, P66, "14 15 54-57 6c 6d d4 f4 fb",       ANY, VVVV | BROADCASTS),
    row(D0F, NP,  "14 15 54-57",                      ANY, VVVV | BROADCASTS),
    row(E0F, P66, "db df eb ef",                      ANY, VVVV | BROADCASTS),
    row(D38, P66, "0c 2b 50-53",                      ANY, VVVV | BROADCASTS),
    row(Q38, P66, "0d 28 83 b4 b5",                   ANY, VVVV | BROADCASTS),
    row(E38, P66, "14 15 39 3b 3d 3f 40 45-47 64 65 71 73 76 77 7e 7f", ANY, VVVV | BROADCASTS),
    // psrl and psll by a register; pshld, pshrd, align, pternlog
    row(D0F, P66,          "d2 f2",       ANY, VVVV),
    row(Q0F, P66,          "d3 f3",       ANY, VVVV),
    row(Q3A, P66,          "70 72",       ANY, IB | VVVV),
    row(E3A, P66,          "03 25 71 73", ANY, IB | VVVV | BROADCASTS),
    // shifts and rotations by an immediate
    row(E0F, P66,  "71", digits("2 4 6"),      IB | VVVV),
    row(D0F, P66,  "72", digits("0-2 4 6"),    IB | VVVV | BROADCASTS),
    row(Q0F, P66,  "72", digits("0 1 4"),      IB | VVVV | BROADCASTS),
    row(D0F, P66,  "73", digits("3 7"),        IB | VVVV | NO_MASK),
    row(Q0F, P66,  "73", digits("3 7"),        IB | VVVV | NO_MASK),
    also(                digits("2 6"),        IB | VVVV | BROADCASTS),
    // pabs, popcnt, plzcnt, pconflict, rcp14p, rsqrt14p; psadbw, dbpsadbw
    row(E38, P66,          "1c 1d 54",    ANY, 0),
    row(D38, P66,          "1e",          ANY, BROADCASTS),
    row(Q38, P66,          "1f",          ANY, BROADCASTS),
    row(E38, P66,       "44 4c 4e 55 c4", ANY, BROADCASTS),
    row(E0F, P66,          "f6",          ANY, VVVV | NO_MASK),
    row(D3A, P66,          "42",          ANY, IB | VVVV),
    // aesenc, aesdec and their last rounds; pclmulqdq; gf2p8mulb, gf2p8affine
    row(E38, P66,          "dc-df",       ANY, VVVV | NO_MASK),
    row(E3A, P66,          "44",          ANY, IB | VVVV | NO_MASK),
    row(D38, P66,          "cf",          ANY, VVVV),
    row(Q3A, P66,          "ce cf",       ANY, IB | VVVV | BROADCASTS),

    // pcmp, ptestm, ptestnm and pshufbitqmb on bytes and words, then on doublewords and quadwords
    row(E0F, P66,          "64 65 74 75", ANY, MASK_REG | VVVV),
    row(E3A, P66,          "3e 3f",       ANY, MASK_REG | VVVV | IB),
    row(E38, P66 | PF3,    "26",          ANY, MASK_REG | VVVV),
    row(D38, P66,          "8f",          ANY, MASK_REG | VVVV),
    row(D0F, P66,          "66 76",       ANY, MASK_REG | VVVV | BROADCASTS),
    row(Q38, P66,          "29 37",       ANY, MASK_REG | VVVV | BROADCASTS),
    row(E3A, P66,          "1e 1f",       ANY, MASK_REG | VVVV | BROADCASTS | IB),
    row(E38, P66 | PF3,    "27",          ANY, MASK_REG | VVVV | BROADCASTS),
    // cmpp, cmps; fpclass; ucomis, comis
    row(D0F, NP,           "c2",          ANY, MASK_REG | VVVV | IB | FLOATS),
    row(Q0F, P66,          "c2",          ANY, MASK_REG | VVVV | IB | FLOATS),
    row(D0F, PF3,          "c2",          ANY, MASK_REG | VVVV | IB | L0 | ROUNDS),
    row(Q0F, PF2,          "c2",          ANY, MASK_REG | VVVV | IB | L0 | ROUNDS),
    row(E3A, P66,          "66",          ANY, MASK_REG | IB | BROADCASTS),
    row(E3A, P66,          "67",          ANY, MASK_REG | IB | L0),
    row(D0F, NP,           "2e 2f",       ANY, PART | ROUNDS),
    row(Q0F, P66,          "2e 2f",       ANY, PART | ROUNDS),

    // Packed: add, mul, sub, min, div, max; scalef and FMA; range, fixupimm
    row(D0F, NP,           "58 59 5c-5f", ANY, VVVV | FLOATS),
    row(Q0F, P66,          "58 59 5c-5f", ANY, VVVV | FLOATS),
    row(E38, P66, "2c 96-98 9a 9c 9e a6-a8 aa ac ae b6-b8 ba bc be", ANY, VVVV | FLOATS),
    row(E3A, P66,          "50 54",       ANY, IB | VVVV | FLOATS),
    // Packed: sqrt, cvtps2pd, cvtpd2ps; getexp; rndscale; getmant, reduce
    row(D0F, NP,           "51 5a",       ANY, FLOATS),
    row(Q0F, P66,          "51 5a",       ANY, FLOATS),
    row(E38, P66,          "42",          ANY, FLOATS),
    row(D3A, P66,          "08",          ANY, IB | FLOATS),
    row(Q3A, P66,          "09",          ANY, IB | FLOATS),
    row(E3A, P66,          "26 56",       ANY, IB | FLOATS),
    // Packed: conversions to and from integers
    row(E0F, NP,           "5b 78 79",    ANY, FLOATS),
    row(E0F, P66,          "78-7b",       ANY, FLOATS),
    row(E0F, PF3,          "7a e6",       ANY, FLOATS),
    row(E0F, PF2,          "7a",          ANY, FLOATS),
    row(D0F, P66 | PF3,    "5b",          ANY, FLOATS),
    row(Q0F, P66 | PF2,    "e6",          ANY, FLOATS),
    // cvtph2ps, cvtps2ph; cvtneps2bf16, cvtne2ps2bf16, dpbf16ps
    row(D38, P66,          "13",          ANY, ROUNDS),
    row(D3A, P66,          "1d",          ANY, IB | STORES | ROUNDS),
    row(D38, PF3,          "72",          ANY, BROADCASTS),
    row(D38, PF2,          "72",          ANY, VVVV | BROADCASTS),
    row(D38, PF3,          "52",          ANY, VVVV | BROADCASTS),

    // Scalar: sqrt, add, mul, cvt, sub, min, div, max; scalef, getexp and FMA; rcp14, rsqrt14
    row(D0F, PF3,       "51 58-5a 5c-5f", ANY, L0 | VVVV | ROUNDS),
    row(Q0F, PF2,       "51 58-5a 5c-5f", ANY, L0 | VVVV | ROUNDS),
    row(E38, P66, "2d 43 99 9b 9d 9f a9 ab ad af b9 bb bd bf", ANY, L0 | VVVV | ROUNDS),
    row(E38, P66,          "4d 4f",       ANY, L0 | VVVV),
    // Scalar: rndscale; getmant, range, fixupimm, reduce
    row(D3A, P66,          "0a",          ANY, IB | L0 | VVVV | ROUNDS),
    row(Q3A, P66,          "0b",          ANY, IB | L0 | VVVV | ROUNDS),
    row(E3A, P66,          "27 51 55 57", ANY, IB | L0 | VVVV | ROUNDS),
    // Scalar: conversions from and to a general register
    row(E0F, SCALAR,       "2a 7b",       ANY, PART | ROUNDS | VVVV),
    row(E0F, SCALAR,       "2c 2d 78 79", ANY, PART | ROUNDS | SETS_REG),
];
