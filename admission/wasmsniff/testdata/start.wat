;; The start function and sniff each spin 1,000 times. Sniff rejects if the
;; start function has run exactly once.
(module
  (memory (export "memory") 1)
  (global $starts (mut i64) (i64.const 0))
  (data (i32.const 0) "\01")
  (func $spin (local $n i32)
    (loop $again
      (br_if $again (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000)))))
  (func $start
    (call $spin)
    (global.set $starts (i64.add (global.get $starts) (i64.const 1))))
  (start $start)
  (func (export "_start") (loop $forever (br $forever))) ;; never to be run
  (func (export "alloc") (param i32) (result i32) (i32.const 16))
  (func (export "sniff") (param i32 i32 i32 i32) (result i64)
    (call $spin)
    (i64.extend_i32_u (i64.eq (global.get $starts) (i64.const 1)))))
