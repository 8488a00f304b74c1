;; Recognises a TLS ClientHello (RFC 8446, section 4.1.2) and reports its
;; server name (RFC 6066, section 3).
;;
;; After a change, run go generate, which also adds the ABI section.
;;
;; Memory:     0  the answer "reject"
;;             8  the answer with a key and no host
;;            16  the answer with both, when built
;;          1024  the handshake message, joined from its records
;;          8192  what the host allocates
;;
;; Lengths in the hello can point past the bytes that were shown. Memory there
;; is readable, and nothing read from it decides a verdict.
(module
  (memory (export "memory") 1 1)
  (data (i32.const 0) "\01")
  (data (i32.const 8) "\04\03\00tls")

  (global $UNRECOGNISED i64 (i64.const 0))
  (global $REJECT i64 (i64.const 1))
  (global $NAMELESS i64 (i64.const 0x8_0000_0006))
  (global $HELLO i32 (i32.const 1024))
  (global $MAX_SNIFF i32 (i32.const 4096))

  (global $free (mut i32) (i32.const 8192))
  (global $shown (mut i32) (i32.const 1024)) ;; the end of the joined bytes

  (func (export "alloc") (param $len i32) (result i32)
    (global.get $free)
    (global.set $free (i32.add (global.get $free) (local.get $len))))

  (func $u16 (param $at i32) (result i32)
    (i32.or
      (i32.shl (i32.load8_u (local.get $at)) (i32.const 8))
      (i32.load8_u offset=1 (local.get $at))))

  ;; These return the end of the vector whose length is at $at.
  (func $past8 (param $at i32) (result i32)
    (i32.add (i32.add (local.get $at) (i32.const 1)) (i32.load8_u (local.get $at))))
  (func $past16 (param $at i32) (result i32)
    (i32.add (i32.add (local.get $at) (i32.const 2)) (call $u16 (local.get $at))))

  ;; Joins the payloads of the handshake records at $at, of which the last may
  ;; be cut short. Returns 1 if it stopped at something that is no such record.
  (func $join (param $at i32) (param $end i32) (result i32)
    (local $len i32)
    (loop $records
      (if (i32.gt_u (i32.add (local.get $at) (i32.const 5)) (local.get $end))
        (then (return (i32.const 0))))
      (local.set $len (call $u16 (i32.add (local.get $at) (i32.const 3))))
      (if (i32.or
            (i32.ne (call $u16 (local.get $at)) (i32.const 0x1603)) ;; handshake, version 3.x
            (i32.ge_u (i32.sub (local.get $len) (i32.const 1)) (i32.const 16384)))
        (then (return (i32.const 1))))
      (local.set $at (i32.add (local.get $at) (i32.const 5)))
      (if (i32.gt_u (local.get $len) (i32.sub (local.get $end) (local.get $at)))
        (then (local.set $len (i32.sub (local.get $end) (local.get $at)))))
      (memory.copy (global.get $shown) (local.get $at) (local.get $len))
      (global.set $shown (i32.add (global.get $shown) (local.get $len)))
      (local.set $at (i32.add (local.get $at) (local.get $len)))
      (br $records))
    (unreachable))

  (func $isNameByte (param $c i32) (result i32)
    (i32.or
      (i32.or
        (i32.lt_u (i32.sub (i32.or (local.get $c) (i32.const 0x20)) (i32.const 0x61)) (i32.const 26)) ;; letter
        (i32.lt_u (i32.sub (local.get $c) (i32.const 0x30)) (i32.const 10))) ;; digit
      (i32.or
        (i32.lt_u (i32.sub (local.get $c) (i32.const 0x2d)) (i32.const 2)) ;; - and .
        (i32.eq (local.get $c) (i32.const 0x5f))))) ;; _

  ;; Answers for the body of a server_name extension, which must hold exactly
  ;; one host name.
  (func $serverName (param $at i32) (param $end i32) (result i64)
    (local $name i32) (local $len i32)
    (local.set $name (i32.add (local.get $at) (i32.const 5)))
    (local.set $len (i32.sub (local.get $end) (local.get $name)))
    (block $bad
      (br_if $bad (i32.ge_u (i32.sub (local.get $len) (i32.const 1)) (i32.const 255)))
      (br_if $bad (i32.ne (call $past16 (local.get $at)) (local.get $end)))
      (br_if $bad (i32.load8_u offset=2 (local.get $at))) ;; 0 is host_name
      (br_if $bad (i32.ne (call $u16 (i32.add (local.get $at) (i32.const 3))) (local.get $len)))
      (local.set $at (local.get $name))
      (loop $bytes
        (br_if $bad (i32.eqz (call $isNameByte (i32.load8_u (local.get $at)))))
        (br_if $bytes (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $end))))

      (i32.store8 (i32.const 16) (i32.const 6)) ;; the host and key flags
      (i32.store16 (i32.const 17) (local.get $len))
      (memory.copy (i32.const 19) (local.get $name) (local.get $len))
      (memory.copy (i32.add (i32.const 19) (local.get $len)) (i32.const 9) (i32.const 5))
      (return (i64.add (i64.const 0x10_0000_0008) (i64.extend_i32_u (local.get $len)))))
    (global.get $REJECT))

  ;; Answers for the hello that ends at $end, as far as it was shown.
  (func $hello (param $end i32) (result i64)
    (local $at i32) (local $next i32) (local $limit i32) (local $answer i64)
    (local.set $limit
      (select (local.get $end) (global.get $shown) (i32.le_u (local.get $end) (global.get $shown))))
    (block $bad
      ;; Leaving this block means that the next field passes $limit.
      (block $short
        ;; Skip the header, version and random; the session; the ciphers; the
        ;; compression methods.
        (local.set $at (call $past8 (i32.add (global.get $HELLO) (i32.const 38))))
        (local.set $at (call $past16 (local.get $at)))
        (br_if $short (i32.ge_u (local.get $at) (local.get $limit)))
        (local.set $at (call $past8 (local.get $at)))
        (br_if $short (i32.gt_u (local.get $at) (local.get $limit)))

        (if (i32.ne (local.get $at) (local.get $end)) ;; extensions are optional
          (then
            (br_if $short (i32.gt_u (i32.add (local.get $at) (i32.const 2)) (local.get $limit)))
            (br_if $bad (i32.ne (call $past16 (local.get $at)) (local.get $end)))
            (local.set $at (i32.add (local.get $at) (i32.const 2)))))

        (loop $extensions
          (if (i32.eq (local.get $at) (local.get $end))
            (then (return
              (select (global.get $NAMELESS) (local.get $answer) (i64.eqz (local.get $answer))))))
          (local.set $next (call $past16 (i32.add (local.get $at) (i32.const 2))))
          (br_if $short (i32.gt_u (local.get $next) (local.get $limit)))
          (if (i32.eqz (call $u16 (local.get $at))) ;; 0 is server_name
            (then
              ;; With two, the server might read another name than the hint's.
              (br_if $bad (i64.ne (local.get $answer) (global.get $UNRECOGNISED)))
              (local.set $answer (call $serverName (i32.add (local.get $at) (i32.const 4)) (local.get $next)))))
          (local.set $at (local.get $next))
          (br $extensions)))
      (if (i32.lt_u (local.get $limit) (local.get $end))
        (then (return (local.get $answer)))))
    (global.get $REJECT))

  (func (export "sniff") (param $in i32) (param $len i32) (param i32 i32) (result i64)
    (local $interrupted i32) (local $end i32)
    (local.set $interrupted (call $join (local.get $in) (i32.add (local.get $in) (local.get $len))))
    (if (i32.or
          (i32.lt_u (global.get $shown) (i32.add (global.get $HELLO) (i32.const 4)))
          (i32.ne (i32.load8_u (global.get $HELLO)) (i32.const 1))) ;; 1 is client_hello
      (then (return (global.get $UNRECOGNISED))))

    ;; The message's length has 24 bits.
    (local.set $end
      (i32.add
        (i32.shl (i32.load8_u offset=1 (global.get $HELLO)) (i32.const 16))
        (call $past16 (i32.add (global.get $HELLO) (i32.const 2)))))
    (if (i32.gt_u (local.get $end) (global.get $shown))
      (then
        (if (local.get $interrupted)
          (then (return (global.get $REJECT))))
        ;; Wait for the rest, unless no more will ever be shown.
        (if (i32.lt_u (local.get $len) (global.get $MAX_SNIFF))
          (then (return (global.get $UNRECOGNISED))))))
    (call $hello (local.get $end))))
