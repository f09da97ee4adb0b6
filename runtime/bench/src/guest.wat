(module
  (import "host" "halve" (func $halve (param f64) (result f64)))
  (memory 1)
  (data (i32.const 16) "\01")
  (func (export "halve") (param f64) (result f64) (f64.div (local.get 0) (f64.const 2)))
  (func (export "touch") (result i32)
    (i32.load (i32.const 16))
    (i32.store (i32.const 16) (i32.add (i32.load (i32.const 16)) (i32.const 1))))
  (func (export "call_out") (param $count i32) (result i32) (local $done i32)
    (loop $again
      (local.set $done (i32.add (local.get $done) (f64.eq (call $halve (f64.const 2)) (f64.const 1))))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (local.get $done)))
