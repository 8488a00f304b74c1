package httpguard_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/httpguard"
)

func ExampleTransport() {
	api := httptest.NewServer(httpguard.Limit(1, time.Hour)(http.NotFoundHandler()))
	defer api.Close()
	url := api.URL

	client := &http.Client{Transport: httpguard.Transport(nil)}
	for range 2 {
		resp, err := client.Get(url)
		if notSent, ok := errors.AsType[*httpguard.NotSentError](err); ok {
			log.Print("try again in ", notSent.RetryAfter)
		}
		if err != nil {
			fmt.Println("not sent: the first answer said that nothing is left")
			continue
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// 404 Not Found
	// not sent: the first answer said that nothing is left
}
