package main

import (
	"errors"
	"flag"
	"fmt"

	"github.com/weir/weir/cmd/weir/internal/review"
	"github.com/weir/weir/config"
)

func (c console) check(args []string) error {
	fs := flag.NewFlagSet("check", flag.ContinueOnError)
	strict := fs.Bool("strict", false, "fail on a warning too")
	as := newReading(fs)
	names, err := c.parse(fs, args)
	if err != nil {
		return err
	}
	if len(names) != 1 {
		return usageError{errors.New("check takes one policy file")}
	}
	overrides, err := config.FromEnv()
	if err != nil {
		return err
	}
	r, err := review.File(names[0], overrides, as.adapter())
	if err != nil {
		return err
	}
	if err := r.Print(c.out); err != nil {
		return err
	}
	if as.adapter() == nil {
		fmt.Fprintln(c.out, "That is how a Go program reads it. For weir proxy, whose defaults differ, add --proxy.")
	}
	if *strict && len(r.Warnings) > 0 {
		return fmt.Errorf("%s: has warnings, and --strict is set", names[0])
	}
	return nil
}
