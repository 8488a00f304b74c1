package config_test

import (
	"flag"
	"fmt"
	"log"
	"net/http"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying/geo"
)

func ExampleLoad() {
	cfg, err := config.Load("testdata/weir.yaml")
	if err != nil {
		log.Fatal(err)
	}
	web, err := httpguard.New(cfg.HTTP)
	if err != nil {
		log.Fatal(err)
	}
	first := web.Gate().Policy().Limits[0]
	fmt.Println(first.Name, first.Rate)
	// Output: address 50/s
}

func ExampleParse() {
	_, err := config.Parse("weir.yaml", []byte(`version: 1
http:
  max_boddy: 1MiB
  limits:
    - {name: address, by: address, rate: 10/sec0}
`))
	fmt.Println(err)
	// Output:
	// weir.yaml:3: http: "max_boddy": unknown key; did you mean max_body?
	// weir.yaml:5: http.limits[0].rate: "10/sec0": want COUNT/PERIOD, such as 10/s, 5/m or 3/10s
}

// A server that follows its policy file, and takes its trusted proxies and its
// kill switch from flags or the environment.
func ExampleWatch() {
	overrides, err := config.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	overrides.AddFlags(flag.CommandLine)
	flag.Parse()

	cfg, err := overrides.Load("weir.yaml")
	if err != nil {
		log.Fatal(err)
	}
	web, err := httpguard.New(cfg.HTTP, overrides.Option())
	if err != nil {
		log.Fatal(err)
	}
	watcher, err := config.Watch(config.Watched{Path: "weir.yaml", Overrides: overrides, HTTP: web})
	if err != nil {
		log.Fatal(err)
	}
	defer watcher.Close()

	log.Print(http.ListenAndServe("127.0.0.1:8080", web.Wrap(http.DefaultServeMux)))
}

// A policy in Go, whose list file and country database are kept up to date.
func ExampleWatch_literal() {
	policy := httpguard.Config{Policy: admission.Policy{
		DenyFiles: []string{"drop.txt"},
		Countries: admission.Countries{Deny: []string{"AQ"}},
	}}
	countries, err := geo.Open("country.mmdb")
	if err != nil {
		log.Fatal(err)
	}
	web, err := httpguard.New(policy, admission.WithGeo(countries))
	if err != nil {
		log.Fatal(err)
	}
	watcher, err := config.Watch(config.Watched{
		Literal: &config.File{HTTP: policy},
		HTTP:    web,
		Files:   map[string]func() error{"country.mmdb": countries.Reload},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer watcher.Close()
}
