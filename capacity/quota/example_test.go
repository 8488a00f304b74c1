package quota_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/weir/weir/capacity/quota"
)

func ExampleTransfer() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "uploads")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	transfer, err := quota.Begin(dir, quota.Limits{FileBytes: 10, TotalBytes: 100})
	if err != nil {
		log.Fatal(err)
	}
	defer transfer.Close()
	fmt.Println(transfer.Save(ctx, "short.txt", strings.NewReader("hello")))
	fmt.Println(transfer.Save(ctx, "long.txt", strings.NewReader("hello, world")))

	left, _ := os.ReadDir(dir)
	fmt.Println(len(left), "files left")
	// Output:
	// <nil>
	// quota: file_bytes would reach 11; the limit is 10
	// 0 files left
}

func ExampleTransfer_ExtractTarGz() {
	unpack := func(r *http.Request, dir string) error {
		transfer, err := quota.Begin(dir, quota.Limits{TotalBytes: 500 << 20, Files: 5000})
		if err != nil {
			return err
		}
		defer transfer.Close() // removes everything, unless committed
		if err := transfer.ExtractTarGz(r.Context(), r.Body); err != nil {
			return err
		}
		return transfer.Commit()
	}

	http.HandleFunc("PUT /site", func(w http.ResponseWriter, r *http.Request) {
		err := unpack(r, "site")
		if _, ok := errors.AsType[*quota.ExceededError](err); ok {
			http.Error(w, err.Error(), http.StatusRequestEntityTooLarge)
		} else if errors.Is(err, quota.ErrInvalid) {
			http.Error(w, err.Error(), http.StatusBadRequest)
		} else if err != nil {
			http.Error(w, "cannot store the site", http.StatusInternalServerError)
		}
	})
}

func ExampleLedger() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:") // with modernc.org/sqlite imported
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	ledger, err := quota.Open(ctx, db, quota.Ceilings{
		quota.Storage: {Tenant: 10 << 30, Project: 1 << 30},
		"documents":   {Tenant: 1},
	})
	if err != nil {
		log.Fatal(err)
	}
	site := quota.Scope{Tenant: "acme", Project: "site"}
	document := quota.Amounts{"documents": 1, quota.Storage: 4096}

	fmt.Println(ledger.Put(ctx, site, "doc-1", document)) // <nil>
	fmt.Println(ledger.Put(ctx, site, "doc-2", document)) // refused
	fmt.Println(ledger.Delete(ctx, site, "doc-1"))        // <nil>
	// Output:
	// <nil>
	// quota: documents would reach 2; the tenant's ceiling is 1
	// <nil>
}

func ExampleLedger_Commit() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "uploads")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", ":memory:") // with modernc.org/sqlite imported
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	ledger, err := quota.Open(ctx, db, quota.Ceilings{quota.Storage: {Tenant: 8}})
	if err != nil {
		log.Fatal(err)
	}
	site := quota.Scope{Tenant: "acme", Project: "site"}

	store := func(name string, body io.Reader) error {
		transfer, err := ledger.Begin(ctx, site, dir, quota.Limits{})
		if err != nil {
			return err
		}
		defer transfer.Close()
		if err := transfer.Save(ctx, name, body); err != nil {
			return err
		}
		return ledger.Commit(ctx, transfer, name, nil)
	}
	fmt.Println(store("a.txt", strings.NewReader("hello")))
	fmt.Println(store("b.txt", strings.NewReader("hello")))
	fmt.Println(ledger.Remove(ctx, site, dir, "a.txt"))
	fmt.Println(store("b.txt", strings.NewReader("hello")))
	// Output:
	// <nil>
	// quota: storage_bytes would reach 9; the tenant's ceiling is 8
	// <nil>
	// <nil>
}
