# Code that is added to a running sandbox. It may leave for the start of any bundle, and for nowhere else.

=== accept addition: a call to older code
    at 27
    call start-0x1000

=== accept addition: a jump to code that is not there yet
    jmp start+0x100000

=== accept addition: a conditional jump to the bundle after it
    jz start+32

=== accept addition: a jump to a trampoline
    jmp trampoline

=== accept addition: the last bundle below 2 GiB
    jmp start-0x20000+0x7fffffe0

=== branch-target: a module's text cannot leave in that way
    jmp start+0x100000

=== branch-target addition: the inside of an older bundle, which may be the inside of a guard
    jmp start-30

=== branch-target addition: the inside of a later bundle, which is `hlt` now and may be anything later
    jmp start+33

=== branch-target addition: a bundle below the sandbox
    jmp start-0x20020

=== branch-target addition: the inside of its own guard
    jmp 1f
    and $-32,%eax
1:  add base(%rip),%rax
    jmp *%rax

=== stack-probe addition: a step whose probe would be in the next addition
    at 28
  ! sub $8,%rsp

=== bundle addition: an instruction that the next addition would finish
    at 31
  ! .byte 0x48

=== indirect-branch addition: a branch whose guard would be in the addition before
    jmp *%rax

=== instruction addition: a `ret`
    push %rax
  ! ret
