package proxy

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testprog"
)

// recipe returns the manual's block in the given language, with the test's addresses.
func recipe(t *testing.T, language, weir, app string) string {
	_, rest, found := strings.Cut(string(must(os.ReadFile("../../../../docs/proxy.md"))), "```"+language+"\n")
	if !found {
		t.Fatalf("the manual has no %s block", language)
	}
	block, _, _ := strings.Cut(rest, "```")
	return strings.NewReplacer("127.0.0.1:8080", weir, "127.0.0.1:3000", app).Replace(block)
}

func TestTheManualsRecipesWorkWithTheRealProxies(t *testing.T) {
	t.Setenv("WEIR_ADMIN_TOKEN", testSecret)
	for language, run := range map[string]func(tb testing.TB, recipe, addr string){
		"caddyfile": testprog.StartCaddy,
		"toml":      testprog.StartTraefik,
		"nginx": func(tb testing.TB, recipe, addr string) {
			testprog.StartNginx(tb, "server { listen "+addr+";\n"+recipe+"}", addr)
		},
	} {
		t.Run(language, func(t *testing.T) {
			const noisy, honest, denied = "127.0.0.2", "127.0.0.3", "127.0.0.4"
			weir := start(t, Settings{ForwardAuth: true, Admin: "127.0.0.1:0"}.with(t,
				`{deny: [`+denied+`], routes: [{name: login, match: ["POST /login"], `+onceAnHour+`}]}`))
			app := before(t, func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(must(io.ReadAll(r.Body))) })
			front := testprog.FreeAddr(t)
			run(t, recipe(t, language, weir.addr, app.To.Host), front)

			expect := func(from, method, path string, want int) {
				t.Helper()
				r := must(http.NewRequest(method, "http://"+front+path, strings.NewReader("the body")))
				r.Header = http.Header{ // all forged
					"X-Forwarded-For": {honest}, "X-Forwarded-Uri": {"/"}, "X-Forwarded-Method": {"GET"}, "X-Forwarded-Host": {"other.example"},
				}
				resp := must(clientAt(t, from).Do(r))
				defer resp.Body.Close()
				served, mayRetry := string(must(io.ReadAll(resp.Body))) == "the body", resp.Header.Get("Retry-After") != ""
				if resp.StatusCode != want || served != (want == 200) || want == 429 && !mayRetry {
					t.Errorf("%s %s from %s: got %s, %v, served: %v; want %d", method, path, from, resp.Status, resp.Header, served, want)
				}
			}
			expect(noisy, "POST", "/login?next=/", 200)
			expect(noisy, "POST", "/login", 429)
			expect(noisy, "POST", "/%4Cogin.json", 429)
			expect(noisy, "PUT", "/login", 200)
			expect(honest, "POST", "/login", 200)
			expect(denied, "POST", "/", 403)
			if err := weir.guard.Gate().Brake().Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeDrain, Actor: "test", Reason: "test"}); err != nil {
				t.Fatal(err)
			}
			expect(honest, "POST", "/", 503)
		})
	}
}

func TestASubRequestMustDescribeItsRequestAndComeFromATrustedPeer(t *testing.T) {
	p := start(t, Settings{ForwardAuth: true})
	whole := []string{"X-Forwarded-For: 192.0.2.1", "X-Forwarded-Method: GET", "X-Forwarded-Host: a", "X-Forwarded-Uri: /"}
	if status, body := p.ask(t, "GET /", whole...); status != 200 || p.limit("address").Charged != 1 {
		t.Errorf("got %d %s, and %+v", status, body, p.limit("address"))
	}
	for i, header := range whole {
		name, _, _ := strings.Cut(header, ":")
		if status, body := p.ask(t, "GET /", slices.Concat(whole[:i], whole[i+1:])...); status != 400 || !strings.Contains(body, name) {
			t.Errorf("without %s: got %d %s", name, status, body)
		}
	}
	if status, _ := p.ask(t, "GET /", slices.Concat(whole[:3], []string{"X-Forwarded-Uri: /%zz"})...); status != 400 {
		t.Errorf("a bad URI: got %d", status)
	}
	wary := start(t, Settings{ForwardAuth: true}.with(t, "{trusted_proxies: [192.0.2.7]}"))
	if status, body := wary.ask(t, "GET /", whole...); status != 400 || !strings.Contains(body, "trusted_proxies") {
		t.Errorf("an untrusted peer: got %d %s", status, body)
	}
}

func TestTheNginxRecipeAsksOnceAndLetsLargeBodiesPass(t *testing.T) {
	weir := start(t, Settings{ForwardAuth: true}.with(t, "{limits: [{name: ten, by: address, window: 10/h}]}"))
	app := before(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	front := testprog.FreeAddr(t)
	site := strings.Replace(recipe(t, "nginx", weir.addr, app.To.Host), "location / {", "location / { client_max_body_size 50m;", 1)
	guarded, _, _ := strings.Cut(site, "location = /_weir")
	site += strings.Replace(guarded, "location / {", "location /app/ { try_files $uri /index.html;", 1)
	testprog.StartNginx(t, "server { listen "+front+";\n"+site+"}", front)

	client := clientAt(t, "127.0.0.2")
	for i := range 11 {
		resp := must(client.Post("http://"+front+"/app/page", "", strings.NewReader(strings.Repeat("a", 2<<20))))
		if resp.Body.Close(); resp.StatusCode != []int{200, 429}[i/10] {
			t.Errorf("request %d: got %s", i+1, resp.Status)
		}
	}
}
