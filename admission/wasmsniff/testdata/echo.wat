;; Answers with its configuration or, if it has none, with its input.
(module
  (memory (export "memory") 2)
  (global $free (mut i32) (i32.const 16))
  (func (export "alloc") (param $len i32) (result i32)
    (if (i32.eqz (local.get $len)) (then (unreachable))) ;; empty regions are not allocated
    (global.get $free)
    (global.set $free (i32.add (global.get $free) (local.get $len))))
  (func $pack (param $at i32) (param $len i32) (result i64)
    (i64.or (i64.shl (i64.extend_i32_u (local.get $at)) (i64.const 32)) (i64.extend_i32_u (local.get $len))))
  (func (export "sniff") (param i32 i32 i32 i32) (result i64)
    (select
      (call $pack (local.get 2) (local.get 3))
      (call $pack (local.get 0) (local.get 1))
      (local.get 3))))
