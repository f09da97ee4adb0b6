(module
  (import "host" "increment" (func $increment (param i32) (result i32)))
  (memory 2)
  (data (i32.const 1024) "\01")
  (func (export "add") (param i32 i32) (result i32) (i32.add (local.get 0) (local.get 1)))
  (func (export "touch") (result i32)
    (i32.load (i32.const 1024))
    (i32.store (i32.const 1024) (i32.add (i32.load (i32.const 1024)) (i32.const 1))))
  (func (export "call_out") (param $count i32) (result i32) (local $value i32)
    (loop $again
      (local.set $value (call $increment (local.get $value)))
      (br_if $again (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))
    (local.get $value)))
