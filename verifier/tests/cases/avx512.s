=== accept: registers, masks and rounding
    vpaddd %zmm0,%zmm17,%zmm31{%k7}{z}
    vaddps {rz-sae},%zmm1,%zmm2,%zmm3
    vpcmpeqb %ymm20,%ymm21,%k1{%k2}
    kmovq %k1,%rax
=== accept: the extensions that came with it
    vaesenc %ymm0,%ymm1,%ymm2
    gf2p8mulb %xmm0,%xmm1
    {vex} vpdpbusd %ymm0,%ymm1,%ymm2
=== accept: masked operands
    vpaddq %gs:8(%eax){1to8},%zmm1,%zmm2
    vpscatterdd %zmm4,%gs:(%eax,%zmm4,4){%k1}
    vpgatherdd %gs:(%eax,%zmm20,4),%zmm4{%k1}
=== accept: a gather with two low registers
    vpgatherdd %gs:(%eax,%zmm2,4),%zmm4{%k1}
=== accept: the stack, by the largest scaled displacements
    vmovdqu64 -8192(%rsp),%zmm0
    vmovdqu64 %zmm0,8128(%rsp)
=== memory-operand: the stack, too far
    vmovdqu64 32832(%rsp),%zmm0
=== memory-operand: a plain pointer under a mask
    vmovdqu8 %zmm0,(%rax){%k1}
=== memory-operand: a mask's load from a plain pointer
    kmovw (%rax),%k1
=== memory-operand: a scatter from the stack, whose index has the number of no index
    vpscatterdd %zmm0,(%rsp,%zmm4){%k1}
=== memory-operand: a scatter with %gs alone
    vpscatterqq %zmm0,%gs:(,%zmm4){%k1}
=== stack-probe: a masked store, which need not fault
  ! sub $64,%rsp
    vmovdqu64 %zmm0,(%rsp){%k1}
=== stack-pointer: from a mask
    kmovq %k1,%rsp
=== stack-pointer: from a conversion
    vcvttsd2usi %xmm0,%rsp
=== stack-pointer: from an element
    vpextrq $1,%xmm16,%rsp
=== instruction: a gather whose index is its destination
    .byte 0x65,0x67,0x62,0xf2,0x7d,0x49,0x90,0x04,0x00
=== prefix: kandw with a mask register above the eight that there are
    .byte 0xc5,0xac,0x41,0xd9
=== prefix: a gather without a mask
    .byte 0x65,0x67,0x62,0xf2,0x7d,0x48,0x90,0x04,0x08
=== instruction: APX's fifth bit of a base register
    .byte 0x62,0xf9,0x7c,0x48,0x10,0x04,0x24
=== instruction: APX's fifth bit of an index register
    .byte 0x62,0xf1,0x78,0x48,0x10,0x04,0x24
=== prefix: APX's fifth bit of a destination register
    .byte 0x62,0xe1,0x7f,0x08,0x78,0xc0
=== instruction: APX's map
    .byte 0x62,0xf4,0x7c,0x08,0x01,0xc0
=== instruction: the map of half precision
    .byte 0x62,0xf5,0x7c,0x48,0x58,0xc0
=== instruction: 66 before EVEX
    .byte 0x66
    vpaddd %zmm0,%zmm1,%zmm2
=== instruction: REX before EVEX
    .byte 0x48
    vpaddd %zmm0,%zmm1,%zmm2
=== prefix: the reserved length
    .byte 0x62,0xf1,0x7c,0x68,0x10,0xc0
