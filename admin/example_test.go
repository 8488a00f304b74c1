package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
)

func Example() {
	if err := os.Setenv("WEIR_ADMIN_TOKEN", "only-for-this-example"); err != nil { // the deployment's job
		log.Fatal(err)
	}
	defer os.Unsetenv("WEIR_ADMIN_TOKEN")

	brake, networks := new(admission.Brake), new(admin.Networks)
	web, err := httpguard.New(httpguard.Config{}, admission.WithBrake(brake), admission.WithObserver(networks.Observe))
	if err != nil {
		log.Fatal(err)
	}
	token, err := admin.TokenFromEnv("WEIR_ADMIN_TOKEN")
	if err != nil {
		log.Fatal(err)
	}
	operator, err := admin.New(admin.Config{
		Gates:    []*admission.Gate{web.Gate()},
		Allow:    []string{"127.0.0.1", "::1"},
		Token:    token,
		Networks: networks,
	})
	if err != nil {
		log.Fatal(err)
	}
	internal := http.NewServeMux() // for an internal listener, never under web.Wrap
	internal.Handle("/admin/", operator)

	drain := httptest.NewRequest(http.MethodPost, "http://localhost/admin/api/v1/brake",
		strings.NewReader(`{"mode": "drain", "actor": "oncall", "reason": "database failover"}`))
	drain.RemoteAddr = "127.0.0.1:50000"
	drain.Header.Set("Authorization", "Bearer "+os.Getenv("WEIR_ADMIN_TOKEN"))
	internal.ServeHTTP(httptest.NewRecorder(), drain)

	w := httptest.NewRecorder()
	web.Wrap(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(brake.State("").Mode, w.Code)
	// Output: drain 503
}
