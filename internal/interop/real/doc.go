// Package real measures overload control on real programs and in real time: weir
// proxy before nginx and gunicorn, and httpguard.Adaptive around a Go server on
// PostgreSQL. It has only benchmarks; run them with make overload-real.
package real
