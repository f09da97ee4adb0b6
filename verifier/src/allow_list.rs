//! The allow-list: every instruction that a module may contain. Anything else is refused.
//!
//! A row gives an opcode map, the combinations of `66`, `f3` and `f2` that it may carry, opcodes in
//! hexadecimal, the permitted ModRM bytes, and what the rules must know about the instruction.
//! An `also` row adds ModRM bytes to the row above. [`crate::table`] defines the vocabulary,
//! and [`crate::avx512`] has the rows for AVX-512.

use crate::table::*;

/// Word, doubleword or quadword operands.
const SIZED: u8 = NP | P66;

#[rustfmt::skip]
pub(crate) const GENERAL: &[Row] = &[
    // add, or, adc, sbb, and, sub, xor
    row(ONE, NP,    "00 08 10 18 20 28 30",    ANY,  SETS_RM | BYTE | LOCKS | PROBES),
    row(ONE, SIZED, "01 09 11 19 21 29 31",    ANY,  SETS_RM | LOCKS | PROBES),
    row(ONE, NP,    "02 0a 12 1a 22 2a 32",    ANY,  SETS_REG | BYTE | PROBES),
    row(ONE, SIZED, "03 0b 13 1b 23 2b 33",    ANY,  SETS_REG | PROBES),
    // the same, cmp and test, on the accumulator
    row(ONE, NP,    "04 0c 14 1c 24 2c 34 3c a8", NONE, IB),
    row(ONE, SIZED, "05 0d 15 1d 25 2d 35 3d a9", NONE, IZ),
    // the same and cmp, with an immediate
    row(ONE, NP,    "80",          digits("0-6"),    IB | SETS_RM | BYTE | LOCKS | PROBES),
    also(                          digits("7"),      IB | PROBES),
    row(ONE, SIZED, "81",          digits("0-6"),    IZ | SETS_RM | LOCKS | PROBES),
    also(                          digits("7"),      IZ | PROBES),
    row(ONE, SIZED, "83",          digits("0-6"),    IB | SETS_RM | LOCKS | PROBES),
    also(                          digits("7"),      IB | PROBES),
    // cmp, test
    row(ONE, NP,    "38 3a 84",    ANY,              PROBES),
    row(ONE, SIZED, "39 3b 85",    ANY,              PROBES),
    // test; not, neg; mul, imul, div, idiv
    row(ONE, NP,    "f6",          digits("0"),      IB | PROBES),
    also(                          digits("2 3"),    SETS_RM | BYTE | LOCKS),
    also(                          digits("4-7"),    0),
    row(ONE, SIZED, "f7",          digits("0"),      IZ | PROBES),
    also(                          digits("2 3"),    SETS_RM | LOCKS),
    also(                          digits("4-7"),    0),
    // imul
    row(ONE, SIZED, "69",          ANY,              IZ | SETS_REG),
    row(ONE, SIZED, "6b",          ANY,              IB | SETS_REG),
    // rol, ror, rcl, rcr, shl, shr, sar
    row(ONE, NP,    "c0",          digits("0-5 7"),  IB | SETS_RM | BYTE),
    row(ONE, SIZED, "c1",          digits("0-5 7"),  IB | SETS_RM),
    row(ONE, NP,    "d0 d2",       digits("0-5 7"),  SETS_RM | BYTE),
    row(ONE, SIZED, "d1 d3",       digits("0-5 7"),  SETS_RM),
    // inc, dec
    row(ONE, NP,    "fe",          digits("0 1"),    SETS_RM | BYTE | LOCKS),
    row(ONE, P66,   "ff",          digits("0 1"),    SETS_RM | LOCKS),
    // inc, dec; call and jmp through a register; push
    row(ONE, NP,    "ff",          digits("0 1"),    SETS_RM | LOCKS),
    also(                    REG & digits("2"),      INDIRECT | CALL | PUSH_POP | NO_PADDING),
    also(                    REG & digits("4"),      INDIRECT | NO_PADDING),
    also(                          digits("6"),      PUSH_POP),
    // mov
    row(ONE, NP,    "88",          ANY,              SETS_RM | BYTE | PROBES),
    row(ONE, SIZED, "89",          ANY,              SETS_RM | PROBES),
    row(ONE, NP,    "8a",          ANY,              SETS_REG | BYTE | PROBES),
    row(ONE, SIZED, "8b",          ANY,              SETS_REG | PROBES),
    row(ONE, NP,    "b0-b7",       NONE,             IB | SETS_OPCODE_REG | BYTE),
    row(ONE, SIZED, "b8-bf",       NONE,             IV | SETS_OPCODE_REG),
    row(ONE, NP,    "c6",          digits("0"),      IB | SETS_RM | BYTE | PROBES),
    row(ONE, SIZED, "c7",          digits("0"),      IZ | SETS_RM | PROBES),
    // movsxd; movzx, movsx
    row(ONE, NP,    "63",          ANY,              SETS_REG | PROBES),
    row(X0F, SIZED, "b6 b7 be bf", ANY,              SETS_REG | PROBES),
    // lea; nop; pause
    row(ONE, SIZED, "8d",          MEM,              SETS_REG | NO_ACCESS),
    row(X0F, SIZED, "1f",          digits("0"),      NO_ACCESS),
    row(ONE, PF3,   "90",          NONE,             NO_REX),
    // xchg, nop
    row(ONE, NP,    "86",          ANY,              SETS_RM | SETS_REG | BYTE | LOCKS),
    row(ONE, SIZED, "87",          ANY,              SETS_RM | SETS_REG | LOCKS),
    row(ONE, SIZED, "90-97",       NONE,             SETS_OPCODE_REG),
    // push, pushf; pop
    row(ONE, NP,    "50-57 9c",    NONE,             PUSH_POP),
    row(ONE, NP,    "68",          NONE,             IZ | PUSH_POP),
    row(ONE, NP,    "6a",          NONE,             IB | PUSH_POP),
    row(ONE, NP,    "58-5f",       NONE,             SETS_OPCODE_REG | PUSH_POP),
    row(ONE, NP,    "8f",          digits("0"),      SETS_RM | PUSH_POP),
    // cbw, cwd and their wider forms; sahf, lahf, hlt, cmc, clc, stc, cld; std
    row(ONE, SIZED, "98 99",       NONE,             0),
    row(ONE, NP,    "9e 9f f4 f5 f8 f9 fc", NONE,    0),
    row(ONE, NP,    "fd",          NONE,             DIRECTION),

    // jcc, jmp; loopne, loope, loop, jrcxz; call
    row(ONE, NP,    "70-7f eb",    NONE,             IB | DIRECT | NO_PADDING | NO_REX),
    row(ONE, NP,    "e9",          NONE,             IZ | DIRECT | NO_PADDING | NO_REX),
    row(X0F, NP,    "80-8f",       NONE,             IZ | DIRECT | NO_PADDING | NO_REX),
    row(ONE, NP,    "e0-e3",       NONE,             IB | DIRECT | NO_PADDING | NO_REX | COUNTS),
    row(ONE, NP,    "e8",          NONE,             IZ | DIRECT | NO_PADDING | NO_REX | CALL | PUSH_POP),
    // ret, which only the loader's fast images may contain
    row(ONE, NP,    "c3",          NONE,             RETURN | NO_PADDING | NO_REX),

    // movs; stos; lods; cmps; scas
    row(ONE, NP | PF3,                "a4", NONE, VIA_RSI | VIA_RDI | NO_PADDING),
    row(ONE, SIZED | PF3 | P66_F3,    "a5", NONE, VIA_RSI | VIA_RDI | NO_PADDING),
    row(ONE, NP | PF3,                "aa", NONE, VIA_RDI | NO_PADDING),
    row(ONE, SIZED | PF3 | P66_F3,    "ab", NONE, VIA_RDI | NO_PADDING),
    row(ONE, NP | PF3,                "ac", NONE, VIA_RSI | NO_PADDING),
    row(ONE, SIZED | PF3 | P66_F3,    "ad", NONE, VIA_RSI | NO_PADDING),
    row(ONE, NP | PF3 | PF2,          "a6", NONE, VIA_RSI | VIA_RDI | NO_PADDING),
    row(ONE, ALL | P66_F3 | P66_F2,   "a7", NONE, VIA_RSI | VIA_RDI | NO_PADDING),
    row(ONE, NP | PF3 | PF2,          "ae", NONE, VIA_RDI | NO_PADDING),
    row(ONE, ALL | P66_F3 | P66_F2,   "af", NONE, VIA_RDI | NO_PADDING),

    // xgetbv, rdtscp; ud2, rdtsc
    row(X0F, NP,    "01",          bytes("d0 f9"),   NO_REX),
    row(X0F, NP,    "0b 31",       NONE,             0),
    // prefetch, prefetchw; prefetchnta, prefetcht0 to prefetcht2
    row(X0F, NP,    "0d",    MEM & digits("0 1"),    0),
    row(X0F, NP,    "18",    MEM & digits("0-3"),    0),
    // cmovcc, imul, bsf, bsr; popcnt, tzcnt, lzcnt; setcc
    row(X0F, SIZED, "40-4f af bc bd", ANY,           SETS_REG),
    row(X0F, PF3 | P66_F3, "b8 bc bd", ANY,          SETS_REG),
    row(X0F, NP,    "90-9f",       digits("0"),      SETS_RM | BYTE),
    // bt; bts, btr, btc. A bit offset in a register could reach far beyond a memory operand.
    row(X0F, SIZED, "a3",          REG,              0),
    row(X0F, SIZED, "ab b3 bb",    REG,              SETS_RM),
    row(X0F, SIZED, "ba",          digits("4"),      IB),
    also(                          digits("5-7"),    IB | SETS_RM | LOCKS),
    // shld, shrd
    row(X0F, SIZED, "a4 ac",       ANY,              IB | SETS_RM),
    row(X0F, SIZED, "a5 ad",       ANY,              SETS_RM),
    // cmpxchg; xadd
    row(X0F, NP,    "b0",          ANY,              SETS_RM | BYTE | LOCKS),
    row(X0F, SIZED, "b1",          ANY,              SETS_RM | LOCKS),
    row(X0F, NP,    "c0",          ANY,              SETS_RM | SETS_REG | BYTE | LOCKS),
    row(X0F, SIZED, "c1",          ANY,              SETS_RM | SETS_REG | LOCKS),
    // cmpxchg8b, cmpxchg16b; rdrand, rdseed
    row(X0F, NP,    "c7",    MEM & digits("1"),      LOCKS),
    also(                    REG & digits("6 7"),    SETS_RM),
    row(X0F, P66,   "c7",    REG & digits("6 7"),    SETS_RM),
    // bswap; movnti
    row(X0F, NP,    "c8-cf",       NONE,             SETS_OPCODE_REG),
    row(X0F, NP,    "c3",          MEM,              0),
    // lfence, mfence, sfence; ldmxcsr; stmxcsr; and the VEX forms of the last two
    row(X0F, NP,    "ae",          bytes("e8 f0 f8"), NO_REX),
    also(                    MEM & digits("2"),      WRITES_MXCSR),
    also(                    MEM & digits("3"),      READS_MXCSR),
    row(V0F, NP,    "ae",    MEM & digits("2"),      L0 | WRITES_MXCSR),
    also(                    MEM & digits("3"),      L0 | READS_MXCSR),
    // movbe; crc32; adcx, adox
    row(X38, SIZED, "f0",          MEM,              SETS_REG),
    row(X38, SIZED, "f1",          MEM,              0),
    row(X38, PF2,   "f0",          ANY,              SETS_REG),
    row(X38, PF2 | P66_F2, "f1",   ANY,              SETS_REG),
    row(X38, P66 | PF3, "f6",      ANY,              SETS_REG),
    // andn; blsr, blsmsk, blsi; bzhi, pext, pdep; mulx; bextr, shlx, sarx, shrx; rorx
    row(V38, NP,    "f2",          ANY,              L0 | VVVV | SETS_REG),
    row(V38, NP,    "f3",          digits("1-3"),    L0 | VVVV | SETS_VVVV),
    row(V38, NP | PF3 | PF2, "f5", ANY,              L0 | VVVV | SETS_REG),
    row(V38, PF2,   "f6",          ANY,              L0 | VVVV | SETS_REG | SETS_VVVV),
    row(V38, ALL,   "f7",          ANY,              L0 | VVVV | SETS_REG),
    row(V3A, PF2,   "f0",          ANY,              L0 | IB | SETS_REG),
];

/// x87 without its undocumented aliases, and MMX. Every row touches the x87 state.
#[rustfmt::skip]
pub(crate) const X87_AND_MMX: &[Row] = &[
    // fwait
    row(ONE, NP, "9b", NONE, 0),
    row(ONE, NP, "d8", ANY, 0),
    row(ONE, NP, "d9", MEM & digits("0 2-5 7") | bytes("c0-d0 e0 e1 e4 e5 e8-ee f0-ff"), 0),
    also(              MEM & digits("6"), X87_POINTERS), // fnstenv
    row(ONE, NP, "da", MEM | bytes("c0-df e9"), 0),
    row(ONE, NP, "db", MEM & digits("0-3 5 7") | bytes("c0-df e2 e3 e8-f7"), 0),
    row(ONE, NP, "dc", MEM | bytes("c0-cf e0-ff"), 0),
    row(ONE, NP, "dd", MEM & digits("0-4 7") | bytes("c0-c7 d0-ef"), 0),
    also(              MEM & digits("6"), X87_POINTERS), // fnsave
    row(ONE, NP, "de", MEM | bytes("c0-cf d9 e0-ff"), 0),
    row(ONE, NP, "df", MEM | bytes("c0-c7 e0 e8-f7"), 0),

    // cvtpi2ps, cvtpi2pd, cvttps2pi, cvttpd2pi, cvtps2pi, cvtpd2pi; movq2dq, movdq2q
    row(X0F, NP | P66,  "2a 2c 2d", ANY,              XMM),
    row(X0F, PF3 | PF2, "d6",       REG,              XMM),
    // movd, movq; movntq; emms
    row(X0F, NP, "6e 6f 7f",        ANY,              PROBES),
    row(X0F, NP, "7e",              ANY,              SETS_RM | PROBES),
    row(X0F, NP, "e7",              MEM,              0),
    row(X0F, NP, "77",              NONE,             0),
    // packed arithmetic, logic, comparison, packing and unpacking
    row(X0F, NP, "60-6b 74-76 d1-d5 d8-e5 e8-ef f1-f6 f8-fe", ANY, 0),
    row(X38, NP, "00-0b 1c-1e",     ANY,              0),
    // shifts by an immediate
    row(X0F, NP, "71 72",     REG & digits("2 4 6"),  IB),
    row(X0F, NP, "73",        REG & digits("2 6"),    IB),
    // pshufw, pinsrw; palignr; pextrw; pmovmskb
    row(X0F, NP, "70 c4",           ANY,              IB),
    row(X3A, NP, "0f",              ANY,              IB),
    row(X0F, NP, "c5",              REG,              IB | SETS_REG),
    row(X0F, NP, "d7",              REG,              SETS_REG),
];

// An opcode map in both its legacy and its VEX encoding.
const B0F: u16 = X0F | V0F;
const B38: u16 = X38 | V38;
const B3A: u16 = X3A | V3A;
const PACKED: u8 = NP | P66;
const SCALAR: u8 = PF3 | PF2;

/// SSE to SSE4.2, AVX, AVX2, FMA, F16C, AES, PCLMUL, SHA, GFNI and AVX-VNNI. Every row touches `%xmm` registers.
#[rustfmt::skip]
pub(crate) const VECTOR: &[Row] = &[
    // movups, movupd, movaps, movapd; movss, movsd; movdqa, movdqu
    row(B0F, PACKED,    "10 11 28 29",  ANY,  PROBES),
    row(B0F, SCALAR,    "10 11",        MEM,  L0 | PROBES),
    also(                               REG,  L0 | VVVV),
    row(B0F, P66 | PF3, "6f 7f",        ANY,  PROBES),
    // movd, movq
    row(B0F, P66,       "6e d6",        ANY,  L0 | PROBES),
    row(B0F, P66,       "7e",           ANY,  L0 | PROBES | SETS_RM),
    row(B0F, PF3,       "7e",           ANY,  L0 | PROBES),
    // movlps, movhlps, movhps, movlhps; movlpd, movhpd; their stores
    row(B0F, NP,        "12 16",        ANY,  L0 | VVVV),
    row(B0F, P66,       "12 16",        MEM,  L0 | VVVV),
    row(B0F, PACKED,    "13 17",        MEM,  L0),
    // movsldup, movshdup; movddup
    row(B0F, PF3,       "12 16",        ANY,  0),
    row(B0F, PF2,       "12",           ANY,  0),
    // movntps, movntpd; movntdq; lddqu; movntdqa
    row(B0F, PACKED,    "2b",           MEM,  0),
    row(B0F, P66,       "e7",           MEM,  0),
    row(B0F, PF2,       "f0",           MEM,  0),
    row(B38, P66,       "2a",           MEM,  0),
    // movmskps, movmskpd; pmovmskb
    row(B0F, PACKED,    "50",           REG,  SETS_REG),
    row(B0F, P66,       "d7",           REG,  SETS_REG),

    // unpck, and, andn, or, xor, add, mul, sub, min, div, max; the scalar forms, sqrt and cvt
    row(B0F, PACKED,    "14 15 54-59 5c-5f", ANY, VVVV),
    row(B0F, SCALAR,    "2a 51 58-5a 5c-5f", ANY, L0 | VVVV),
    // sqrt and cvt; rsqrtps, rcpps; rsqrtss, rcpss; cvttps2dq; cvtdq2pd, cvtpd2dq, cvttpd2dq
    row(B0F, PACKED,    "51 5a 5b",     ANY,  0),
    row(B0F, NP,        "52 53",        ANY,  0),
    row(B0F, PF3,       "52 53",        ANY,  L0 | VVVV),
    row(B0F, PF3,       "5b",           ANY,  0),
    row(B0F, P66 | SCALAR, "e6",        ANY,  0),
    // cvttss2si, cvttsd2si, cvtss2si, cvtsd2si; ucomis, comis
    row(B0F, SCALAR,    "2c 2d",        ANY,  L0 | SETS_REG),
    row(B0F, PACKED,    "2e 2f",        ANY,  L0),
    // hadd, hsub, addsub; cmp, shuf; scalar cmp
    row(B0F, P66 | PF2, "7c 7d d0",     ANY,  VVVV),
    row(B0F, PACKED,    "c2 c6",        ANY,  IB | VVVV),
    row(B0F, SCALAR,    "c2",           ANY,  IB | L0 | VVVV),

    // packed integer arithmetic, logic, comparison, packing and unpacking
    row(B0F, P66,       "60-6d 74-76 d1-d5 d8-e5 e8-ef f1-f6 f8-fe", ANY, VVVV),
    row(B38, P66,       "00-0b 28 29 2b 37-40", ANY, VVVV),
    // ptest, pabs, pmovsx, pmovzx; phminposuw, aesimc; aesenc, aesdec and their last rounds
    row(B38, P66,       "17 1c-1e 20-25 30-35", ANY, 0),
    row(B38, P66,       "41 db",        ANY,  L0),
    row(B38, P66,       "dc-df",        ANY,  VVVV),
    // pshufd, pshufhw, pshuflw; shifts by an immediate
    row(B0F, P66 | SCALAR, "70",        ANY,  IB),
    row(B0F, P66,       "71 72",        REG & digits("2 4 6"),   IB | VVVV),
    row(B0F, P66,       "73",           REG & digits("2 3 6 7"), IB | VVVV),
    // pinsrw; pextrw; pextrb, pextrw; pextrd, pextrq, extractps
    row(B0F, P66,       "c4",           ANY,  IB | L0 | VVVV),
    row(B0F, P66,       "c5",           REG,  IB | L0 | SETS_REG),
    row(B3A, P66,       "14 15",        ANY,  IB | L0 | W0 | SETS_RM),
    row(B3A, P66,       "16 17",        ANY,  IB | L0 | SETS_RM),
    // roundps, roundpd; blend, palignr, dpps, mpsadbw
    row(B3A, P66,       "08 09",        ANY,  IB),
    row(B3A, P66,       "0c-0f 40 42",  ANY,  IB | VVVV),
    // roundss, roundsd, pinsrb, insertps, pinsrd, pinsrq, dppd; pclmulqdq
    row(B3A, P66,       "0a 0b 20-22 41", ANY, IB | L0 | VVVV),
    row(B3A, P66,       "44",           ANY,  IB | VVVV),
    // gf2p8mulb; gf2p8affineqb, gf2p8affineinvqb
    row(B38, P66,       "cf",           ANY,  W0 | VVVV),
    row(B3A, P66,       "ce cf",        ANY,  IB | W1 | VVVV),
    // pcmpestrm, pcmpestri, pcmpistrm, pcmpistri, aeskeygenassist
    row(B3A, P66,       "60-63 df",     ANY,  IB | L0),

    // With no VEX form: pblendvb, blendvps, blendvpd; SHA
    row(X38, P66,       "10 14 15",     ANY,  0),
    row(X38, NP,        "c8-cd",        ANY,  0),
    row(X3A, NP,        "cc",           ANY,  IB),

    // With no legacy form: vzeroupper, vzeroall
    row(V0F, NP,        "77",           NONE, 0),
    // vpermilps, vpermilpd, vpsravd, vpdpbusd, vpdpwssd; vpsrlv, vpsllv; vpermps, vpermd
    row(V38, P66,       "0c 0d 46 50-53", ANY, W0 | VVVV),
    row(V38, P66,       "45 47",        ANY,  VVVV),
    row(V38, P66,       "16 36",        ANY,  W0 | L1 | VVVV),
    // vtestps, vtestpd, vcvtph2ps, vbroadcastss, vpbroadcast; vbroadcastsd; vbroadcast[fi]128
    row(V38, P66,       "0e 0f 13 18 58 59 78 79", ANY, W0),
    row(V38, P66,       "19",           ANY,  W0 | L1),
    row(V38, P66,       "1a 5a",        MEM,  W0 | L1),
    // vmaskmovps, vmaskmovpd; vpmaskmovd, vpmaskmovq; gathers
    row(V38, P66,       "2c-2f",        MEM,  W0 | VVVV),
    row(V38, P66,       "8c 8e",        MEM,  VVVV),
    row(V38, P66,       "90-93",        SIB,  VVVV | GATHER),
    // packed FMA; scalar FMA
    row(V38, P66,       "96-98 9a 9c 9e a6-a8 aa ac ae b6-b8 ba bc be", ANY, VVVV),
    row(V38, P66,       "99 9b 9d 9f a9 ab ad af b9 bb bd bf",          ANY, L0 | VVVV),
    // vpermq, vpermpd; vpermilps, vpermilpd, vcvtps2ph; vpblendd, vblendvps, vblendvpd, vpblendvb
    row(V3A, P66,       "00 01",        ANY,  IB | W1 | L1),
    row(V3A, P66,       "04 05 1d",     ANY,  IB | W0),
    row(V3A, P66,       "02 4a-4c",     ANY,  IB | W0 | VVVV),
    // vperm2f128, vinsertf128, vinserti128, vperm2i128; vextractf128, vextracti128
    row(V3A, P66,       "06 18 38 46",  ANY,  IB | W0 | L1 | VVVV),
    row(V3A, P66,       "19 39",        ANY,  IB | W0 | L1),
];
