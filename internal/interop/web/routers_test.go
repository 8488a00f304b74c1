package web

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

var silent = admission.WithLogger(slog.New(slog.DiscardHandler))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// want posts to url and checks the status.
func want(t *testing.T, status int, url string) {
	t.Helper()
	resp := must(http.Post(url, "text/plain", strings.NewReader("body")))
	defer resp.Body.Close()
	if resp.StatusCode != status {
		t.Errorf("%s: status %d, want %d: %s", url, resp.StatusCode, status, must(io.ReadAll(resp.Body)))
	}
}

func stats(g *httpguard.Guard, limit string) admission.LimitStats {
	for _, l := range g.Gate().Stats().Limits {
		if l.Name == limit {
			return l
		}
	}
	panic("no limit is named " + limit)
}

func loginGuard(match ...string) *httpguard.Guard {
	return must(httpguard.New(httpguard.Config{Routes: []httpguard.Route{{
		Name: "login", Match: match,
		Limits: []admission.Limit{
			{Name: "guesses", By: admission.ByAddress, Window: budget.PerHour(2), Charge: admission.ChargeFailure},
			{Name: "per-user", By: admission.ByIdentity("user"), Window: budget.PerHour(3)},
		},
	}}}, silent))
}

func identify(w http.ResponseWriter, r *http.Request) bool {
	return httpguard.Identify(w, r, keying.ID("user", r.FormValue("user")))
}

func verdict(r *http.Request) int {
	if r.FormValue("password") == "right" {
		return http.StatusOK
	}
	return http.StatusUnauthorized
}

func login(w http.ResponseWriter, r *http.Request) {
	if identify(w, r) {
		w.WriteHeader(verdict(r))
	}
}

// Each router serves POST /login through bind, as leniently as it can be told to.
var routers = map[string]func(bind middleware) http.Handler{
	"chi": func(bind middleware) http.Handler {
		r := chi.NewRouter()
		r.Use(chimiddleware.CleanPath, chimiddleware.StripSlashes, chimiddleware.Timeout(time.Minute), chimiddleware.Compress(1))
		r.With(bind).Post("/login", login)
		return r
	},
	"gin": func(bind middleware) http.Handler {
		gin.SetMode(gin.TestMode)
		r := gin.New()
		r.RemoveExtraSlash = true
		r.POST("/login", gin.WrapH(bind(http.HandlerFunc(login))))
		return r
	},
	"echo": func(bind middleware) http.Handler {
		e := echo.New()
		e.Pre(echomiddleware.RemoveTrailingSlash())
		e.POST("/login", func(c echo.Context) error {
			if !identify(c.Response(), c.Request()) {
				return nil
			}
			return c.NoContent(verdict(c.Request()))
		}, echo.WrapMiddleware(bind))
		return e
	},
}

func unbound(h http.Handler) http.Handler { return h }

func TestALoginIsGuardedUnderEachRouter(t *testing.T) {
	for name, router := range routers {
		matched, bound, both := loginGuard("POST /login"), loginGuard(), loginGuard()
		for way, c := range map[string]struct {
			guard   *httpguard.Guard
			handler http.Handler
		}{
			"Wrap":           {matched, matched.Wrap(router(unbound))},
			"Route":          {bound, router(bound.Route("login"))},
			"Wrap and Route": {both, both.Wrap(router(both.Route("login")))},
		} {
			t.Run(name+"/"+way, func(t *testing.T) {
				url := serve(t, c.handler) + "/login"
				for _, status := range []int{200, 200, 200, 429} {
					want(t, status, url+"?user=a&password=right")
				}
				want(t, 401, url+"?user=b")
				want(t, 401, url+"?user=c")
				if got := stats(c.guard, "address").Charged; got != 6 {
					t.Errorf("six requests charged the guard-wide limit %d times", got)
				}
				want(t, 429, url+"?user=d&password=right")
			})
		}
	}
}

func TestLenientRoutersOpenNoWayAround(t *testing.T) {
	for name, paths := range map[string][]string{
		"chi":  {"/login/", "//login", "/x/../login"},
		"gin":  {"//login", "/x/../login", "/%6cogin"},
		"echo": {"/login/"},
	} {
		for _, path := range paths {
			url := serve(t, loginGuard("POST /login").Wrap(routers[name](unbound)))
			want(t, 401, url+path)
			want(t, 401, url+"/login")
			want(t, 429, url+path)
		}
	}
}

// Echo writes a returned error after its middleware has finished.
func TestEchoErrorsAreSeenByWrap(t *testing.T) {
	e := echo.New()
	e.POST("/login", func(echo.Context) error { return echo.ErrUnauthorized })
	url := serve(t, loginGuard("POST /login").Wrap(e))
	for _, status := range []int{401, 401, 429} {
		want(t, status, url+"/login")
	}
}

func TestEchoErrorsAreSeenFromInsideEcho(t *testing.T) {
	for way, use := range map[string]func(*echo.Echo) *httpguard.Guard{
		"Wrap": func(e *echo.Echo) *httpguard.Guard {
			g := loginGuard("POST /login")
			e.Use(echo.WrapMiddleware(g.Wrap))
			return g
		},
		"Wrap and Route": func(e *echo.Echo) *httpguard.Guard {
			g := loginGuard()
			e.Use(echo.WrapMiddleware(g.Wrap), echo.WrapMiddleware(g.Route("login")))
			return g
		},
	} {
		t.Run(way, func(t *testing.T) {
			e := echo.New()
			g := use(e)
			e.POST("/login", func(c echo.Context) error {
				if c.QueryParam("password") == "right" {
					return nil // and no status at all
				}
				return echo.ErrUnauthorized
			})
			url := serve(t, e) + "/login"
			want(t, 200, url+"?password=right")
			for deadline := time.Now().Add(10 * time.Second); stats(g, "guesses").InFlight > 0 && time.Now().Before(deadline); {
				time.Sleep(time.Millisecond)
			}
			for _, status := range []int{401, 401, 429} {
				want(t, status, url)
			}
			if login := g.Gate().Stats().Routes[1]; login.OK != 1 || login.ClientError != 2 || login.InFlight != 0 {
				t.Errorf("%+v", login)
			}
		})
	}
}

func TestEchoErrorsAreSeenBehindMiddlewareThatCancels(t *testing.T) {
	for _, c := range []struct {
		err     error
		timeout time.Duration
		want    int
	}{{echo.ErrUnauthorized, time.Minute, 2}, {echo.ErrUnauthorized, 0, 2}, {echo.ErrNotFound, time.Minute, 10}} {
		e, handled := echo.New(), 0
		e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(ec echo.Context) error {
				ctx, cancel := context.WithTimeout(ec.Request().Context(), c.timeout)
				defer cancel()
				ec.SetRequest(ec.Request().WithContext(ctx))
				return next(ec)
			}
		}, echo.WrapMiddleware(loginGuard("POST /login").Wrap))
		e.POST("/login", func(echo.Context) error { handled++; return c.err })
		for range 10 {
			e.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil))
		}
		if handled != c.want {
			t.Errorf("%+v: %d were handled", c, handled)
		}
	}
}

func TestRouterIgnoresClosesWhatRealRoutersOpen(t *testing.T) {
	e, c := echo.New(), chi.NewRouter()
	e.POST("/admin/:id", func(echo.Context) error { return nil })
	c.Use(chimiddleware.URLFormat)
	c.Post("/admin", func(http.ResponseWriter, *http.Request) {})
	config := httpguard.Config{Routes: []httpguard.Route{{Name: "admin", Match: []string{"POST /admin", "POST /admin/{id}"}, Allow: []string{"10.0.0.0/8"}}}}
	config.Routes = append(config.Routes, httpguard.Route{Name: "issues", Match: []string{"POST /{owner}/{repo}/issues"}})
	strict := config
	strict.RouterIgnores = []httpguard.Leniency{}
	for path, router := range map[string]http.Handler{"/admin/7/x": e, "/admin/7/issues": e, "/admin//../7": e, "/admin.json": c} {
		want(t, 200, serve(t, must(httpguard.New(strict, silent)).Wrap(router))+path)
		want(t, 403, serve(t, must(httpguard.New(config, silent)).Wrap(router))+path)
	}
}

func TestGinStreamsThroughTheWriter(t *testing.T) {
	gin.SetMode(gin.TestMode)
	r := gin.New()
	r.POST("/login", func(c *gin.Context) { c.Stream(func(io.Writer) bool { return false }) })
	want(t, 200, serve(t, loginGuard("POST /login").Wrap(r))+"/login")
}
