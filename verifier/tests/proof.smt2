; The arithmetic behind docs/verifier.md, in the processor's own 64-bit wrapping terms.
; proof.rs defines the upper-case constants, and asks z3 whether each `X.given` implies `X.then`.

(define-sort Word () (_ BitVec 64))
(define-const zero Word (_ bv0 64))
(define-const word Word (_ bv8 64))
(define-fun low32 ((x Word)) Word ((_ zero_extend 32) ((_ extract 31 0) x)))
(define-fun signed32 ((x Word)) Word ((_ sign_extend 32) ((_ extract 31 0) x)))
(define-fun within ((x Word) (limit Word)) Bool (and (bvsle (bvneg limit) x) (bvsle x limit)))
(define-fun multiple ((x Word) (power Word)) Bool (= (bvand x (bvsub power (_ bv1 64))) zero))

; Any two bases, zero included, and whatever the guest chooses.
(declare-const base Word)
(declare-const other-base Word)
(assert (and (multiple base REGION_SIZE) (multiple other-base REGION_SIZE) (distinct base other-base)))
(declare-const x Word)
(declare-const rsp Word)
(declare-const disp Word)
(declare-const step Word)
; Which byte of an operand is accessed.
(declare-const byte Word)
(assert (bvult byte LARGEST_OPERAND))

; The region with `margin` more at each edge.
(define-fun near ((base Word) (a Word) (margin Word)) Bool
  (bvult (bvadd (bvsub a base) margin) (bvadd REGION_SIZE margin margin)))
(define-fun in-region ((a Word)) Bool (near base a zero))
; The region and its outer guards. An access here touches the guest's memory or faults.
(define-fun reserved ((a Word)) Bool (near base a GUARD_SIZE))
; The region without its inner guards. Only an access here can complete.
(define-fun usable ((base Word) (a Word)) Bool (near base a (bvneg GUARD_SIZE)))
; The invariant on %rsp: `in-region`, or `stepped` while a stack access is owed.
(define-fun stepped ((a Word)) Bool (near base a MAX_STACK_STEP))

(define-const masked-operand.given Bool true)
(define-const masked-operand.then Bool (reserved (bvadd base (low32 x) byte)))

(define-const absolute-operand.given Bool (bvsge (signed32 disp) zero))
(define-const absolute-operand.then Bool (reserved (bvadd base (signed32 disp) byte)))

; `x` is the offset of the instruction's end.
(define-const rip-operand.given Bool (and (bvule x IMAGE_LIMIT) (bvsge (bvadd x (signed32 disp)) zero)))
(define-const rip-operand.then Bool (reserved (bvadd base x (signed32 disp) byte)))

; `pop` computes its operand's address after moving %rsp, and `push` writes below it.
(define-const stack-operand.given Bool (and (stepped rsp) (within disp MAX_STACK_DISPLACEMENT)))
(define-const stack-operand.then Bool
  (and (reserved (bvadd rsp disp byte)) (reserved (bvadd rsp word disp byte)) (reserved (bvsub rsp word))))

; After EVEX, the processor multiplies a one-byte displacement by up to 64. The verifier accepts every such byte.
(define-const scaled-displacement.given Bool (and (within x (_ bv128 64)) (bvule step (_ bv6 64))))
(define-const scaled-displacement.then Bool (within (bvshl x step) MAX_STACK_DISPLACEMENT))

(define-const step-by-add.given Bool (and (in-region rsp) (within step MAX_STACK_STEP)))
(define-const step-by-add.then Bool (and (stepped (bvadd rsp step)) (stepped (bvsub rsp step))))

(define-const step-by-and.given Bool (and (in-region rsp) (within step MAX_STACK_STEP) (bvslt step zero)))
(define-const step-by-and.then Bool (stepped (bvand rsp step)))

(define-const probe.given Bool
  (and (stepped rsp) (within disp MAX_STACK_DISPLACEMENT) (usable base (bvadd rsp disp))))
(define-const probe.then Bool (in-region rsp))

(define-const push.given Bool (and (stepped rsp) (usable base (bvsub rsp word))))
(define-const push.then Bool (in-region (bvsub rsp word)))

(define-const pop.given Bool (and (stepped rsp) (usable base rsp)))
(define-const pop.then Bool (in-region (bvadd rsp word)))

(define-const rebase.given Bool true)
(define-const rebase.then Bool (in-region (bvadd (low32 x) base)))

(define-const target Word (bvadd (low32 (bvand x BRANCH_MASK)) base))
(define-const indirect-branch.given Bool true)
(define-const indirect-branch.then Bool (and (in-region target) (multiple target BUNDLE_SIZE)))

; The mask is an immediate, so its sign is extended. It must spare every bundle of a text.
(define-const masked Word (bvand x (signed32 ZERO_BASE_MASK)))
(define-const return-at-zero.given Bool (= base zero))
(define-const return-at-zero.then Bool
  (and (in-region masked) (multiple masked BUNDLE_SIZE)
       (=> (and (bvult x IMAGE_LIMIT) (multiple x BUNDLE_SIZE)) (= masked x))))

; A string instruction starts in the region, and moves on by one element only after an access.
(define-const string.given Bool (and (usable base x) (within step word)))
(define-const string.then Bool (and (in-region (bvadd x step)) (reserved (bvadd x step byte))))

(define-const neighbours.given Bool (reserved x))
(define-const neighbours.then Bool (not (usable other-base x)))

; Everything that an indirect branch can execute starts a bundle, and the base word is not code.
(define-const layout.given Bool true)
(define-const layout.then Bool
  (and (usable base (bvadd base TRAMPOLINE_START)) (usable base (bvadd base IMAGE_LIMIT))
       (multiple TRAMPOLINE_START BUNDLE_SIZE) (multiple TEXT_START PAGE_SIZE) (multiple PAGE_SIZE BUNDLE_SIZE)
       (multiple TRAMPOLINE_END PAGE_SIZE) (multiple BASE_WORD PAGE_SIZE)
       (bvule TRAMPOLINE_END THREAD_POINTER_WORD) (bvule (bvadd THREAD_POINTER_WORD word) BASE_WORD)
       (bvule (bvadd BASE_WORD PAGE_SIZE) TEXT_START)))
