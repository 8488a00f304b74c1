;; Recognises the two messages of a WireGuard handshake. Each starts with its
;; type and three zero bytes, and has a fixed length.
;;
;; After a change, run go generate, which also adds the ABI section.
(module
  (memory (export "memory") 1 1)

  ;; The answer: the key flag, a length, the key.
  (data (i32.const 0) "\04\09\00wireguard")

  ;; The input and the unused configuration get regions of their own.
  (global $free (mut i32) (i32.const 16))
  (func (export "alloc") (param $len i32) (result i32)
    (global.get $free)
    (global.set $free (i32.add (global.get $free) (local.get $len))))

  (func (export "sniff") (param $in i32) (param $len i32) (param i32 i32) (result i64)
    (local $type i32)
    (local.set $type (i32.load (local.get $in)))
    (select (i64.const 12) (i64.const 0)
      (i32.or
        (i32.and ;; initiation
          (i32.eq (local.get $type) (i32.const 1))
          (i32.eq (local.get $len) (i32.const 148)))
        (i32.and ;; response
          (i32.eq (local.get $type) (i32.const 2))
          (i32.eq (local.get $len) (i32.const 92)))))))
