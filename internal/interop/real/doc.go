// Package real measures overload control on real programs and in real time: weir
// proxy before nginx and gunicorn, and httpguard.Adaptive around a Go server on
// PostgreSQL. It has only benchmarks; run them with make overload-real.
//
// Each is healthy for 10 s and then overloaded for 40, or twice that for streams. nginx
// is also asked for 100 static files a second.
package real
