package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/config"
	"github.com/weir/weir/keying/geo"
)

func (c console) replay(args []string) error {
	fs := flag.NewFlagSet("replay", flag.ContinueOnError)
	policy := fs.String("policy", "", "the policy `file`")
	asJSON := fs.Bool("json", false, "print the report as a JSON object")
	countries := fs.String("geo", "", "the MaxMind-format database `file` for country rules")
	var fields accesslog.Fields
	fs.Var(&fields, "field", "`ROLE=FIELD` names a log's field, as in status=response.code or duration=took:ms; may be repeated")
	as := newReading(fs)
	names, err := c.parse(fs, args)
	switch {
	case err != nil:
		return err
	case *policy == "":
		return usageError{errors.New("replay needs --policy FILE")}
	case len(names) == 0 && isTerminal(c.in):
		return usageError{errors.New("replay needs a log file, or one on standard input")}
	case len(names) == 0:
		names = []string{"-"}
	}
	if err := checkLogs(names); err != nil {
		return err
	}

	setup, err := loadSetup(*policy, *countries, as.adapter())
	if err != nil {
		return err
	}
	setup.Fields = fields
	var meter progress
	if isTerminal(c.err) {
		meter.terminal = c.err
	}
	logs, labels := make([]accesslog.Log, len(names)), make([]string, len(names))
	for i, name := range names {
		in := c.in
		if name == "-" {
			name = "standard input"
		} else {
			f, err := os.Open(name)
			if err != nil {
				return err
			}
			defer f.Close()
			in = f
		}
		logs[i], labels[i] = accesslog.Log{Name: name, Reader: meter.track(in)}, name
	}
	report, err := replay.Run(setup, logs...)
	meter.clear()
	if err != nil {
		return err
	}

	if report.Lines == 0 {
		return fmt.Errorf("weir: %s: the log is empty", strings.Join(labels, ", "))
	}
	if err := printReport(c.out, report, *asJSON); err != nil {
		return err
	}
	if report.Requests == 0 {
		return errors.New("weir: no line could be read as a request")
	}
	return nil
}

// checkLogs refuses a directory, and a log that is given twice under any names.
func checkLogs(names []string) error {
	files := make([]os.FileInfo, len(names))
	for i, name := range names {
		if name != "-" {
			var err error
			files[i], err = os.Stat(name)
			if err != nil {
				return err
			}
			if files[i].IsDir() {
				return fmt.Errorf("%s: is a directory; name the logs in it", name)
			}
		}
		for j := range i {
			if name == names[j] || os.SameFile(files[i], files[j]) {
				return usageError{fmt.Errorf("%s: this log is named twice, which would double its requests", name)}
			}
		}
	}
	return nil
}

func loadSetup(policy, countries string, adapt func(*config.File) error) (setup replay.Setup, err error) {
	overrides, err := config.FromEnv()
	if err != nil {
		return setup, err
	}
	file, err := overrides.LoadPrepared(policy, adapt)
	setup.Config = file.HTTP
	if err == nil && countries != "" {
		setup.Geo, err = geo.Open(countries)
	}
	return setup, err
}

func printReport(w io.Writer, report *replay.Report, asJSON bool) error {
	if !asJSON {
		return report.Print(w)
	}
	e := json.NewEncoder(w)
	e.SetIndent("", "  ")
	return e.Encode(report)
}
