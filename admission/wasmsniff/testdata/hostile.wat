;; The input is two little-endian u32s: which trick to play, and its argument.
;; A trick that returns has passed, and the answer is unrecognised.
(module
  (type $trick (func (param i32)))
  (memory (export "memory") 1)
  (table $tricks 32 funcref)
  (table $spare 1 funcref)
  (global $mark (mut i32) (i32.const 0))
  (global $result (mut i64) (i64.const 0))
  (data $passive "0123456789abcdef0123456789abcdef")

  ;; In the order of the constants in bounds_test.go.
  (elem (table $tricks) (i32.const 0) func
    $spin $spinByTable $recurse $recurseByTable $tree $callOften $fill $copy $init
    $growMemory $growByPages $growTable $fillTable $copyTable $takeRefs $chase
    $crash $readAt $leaveMarks $answerAt)

  ;; An input of 9 bytes hangs alloc, and one of 10 gets a region that does not fit.
  (func (export "alloc") (param $len i32) (result i32)
    (loop $forever (br_if $forever (i32.eq (local.get $len) (i32.const 9))))
    (select (i32.const 65530) (i32.const 16) (i32.eq (local.get $len) (i32.const 10))))

  (func (export "sniff") (param $in i32) (param i32 i32 i32) (result i64)
    (call_indirect $tricks (type $trick) (i32.load offset=4 (local.get $in)) (i32.load (local.get $in)))
    (global.get $result))

  ;; Those that count down from $n take 0 as 2^32.
  (func $spin (param $n i32)
    (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $spinByTable (param $n i32)
    (loop $outer (loop $inner (br_table $inner $outer (local.get $n)))))
  (func $recurse (param $n i32)
    (if (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (then (call $recurse (local.get $n)))))
  (func $recurseByTable (param $n i32)
    (call_indirect $tricks (type $trick) (local.get $n) (i32.const 3)))
  ;; 2^n calls, with no loop and little stack.
  (func $tree (param $n i32)
    (if (local.tee $n (i32.sub (local.get $n) (i32.const 1)))
      (then (call $tree (local.get $n)) (call $tree (local.get $n)))))
  ;; Callees that leave in every way must all give their stack back.
  (func $leave (param $how i32)
    (block $fall (block $return (br_table $fall $return 2 (local.get $how))) (return)))
  (func $callOften (param $n i32)
    (loop $again
      (call $leave (i32.rem_u (local.get $n) (i32.const 3)))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))

  ;; Each of these repeats a bulk instruction $n times.
  (func $fill (param $n i32)
    (loop $again
      (memory.fill (i32.const 0) (i32.const 1) (i32.const 65536))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $copy (param $n i32)
    (loop $again
      (memory.copy (i32.const 1) (i32.const 0) (i32.const 65535))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $init (param $n i32)
    (loop $again
      (memory.init $passive (i32.const 0) (i32.const 0) (i32.const 32))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $fillTable (param $n i32)
    (call $growTable (i32.const 4000))
    (loop $again
      (table.fill $spare (i32.const 0) (ref.null func) (i32.const 4000))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $copyTable (param $n i32)
    (call $growTable (i32.const 4000))
    (loop $again
      (table.copy $spare $spare (i32.const 1) (i32.const 0) (i32.const 4000))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))

  (func $growMemory (param $pages i32) (drop (memory.grow (local.get $pages))))
  (func $growByPages (param $n i32)
    (loop $again
      (call $growMemory (i32.const 1))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  (func $growTable (param $elements i32) (drop (table.grow $spare (ref.null func) (local.get $elements))))
  ;; wazero allocates for each ref.func, and keeps that for the instance's life.
  (func $takeRefs (param $n i32)
    (loop $again
      (table.set $spare (i32.const 0) (ref.func $spin))
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1))))))
  ;; Slow instructions: each load depends on the last, all over 16 MiB.
  (func $chase (param $at i32)
    (call $growMemory (i32.const 255))
    (loop $forever
      (local.set $at (i32.and (i32.const 0xffffc0)
        (i32.add (i32.load offset=32 (local.get $at))
          (i32.add (i32.mul (local.get $at) (i32.const 1664525)) (i32.const 64)))))
      (br $forever)))

  (func $crash (param i32) (unreachable))
  (func $readAt (param $at i32) (global.set $mark (i32.load8_u (local.get $at))))
  ;; Traps if it finds anything that an earlier call left.
  (func $leaveMarks (param $value i32)
    (if (i32.ne (memory.grow (i32.const 1)) (i32.const 1)) (then (unreachable)))
    (if (i32.or
          (i32.or (i32.load (i32.const 1000)) (i32.load (i32.const 131068)))
          (i32.or (global.get $mark) (i32.eqz (ref.is_null (table.get $spare (i32.const 0))))))
      (then (unreachable)))
    (memory.init $passive (i32.const 2000) (i32.const 0) (i32.const 32))
    (data.drop $passive)
    (i32.store (i32.const 1000) (local.get $value))
    (i32.store (i32.const 131068) (local.get $value))
    (global.set $mark (local.get $value))
    (table.set $spare (i32.const 0) (ref.func $spin)))
  (func $answerAt (param $at i32)
    (global.set $result (i64.or (i64.shl (i64.extend_i32_u (local.get $at)) (i64.const 32)) (i64.const 2)))))
