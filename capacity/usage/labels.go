package usage

import (
	"fmt"
	"strings"

	"github.com/weir/weir/internal/sqlstore"
)

const maxText = 256 // bytes in a label, an ID or a name

// A Party is who pays for a connection, or who is told of an alert.
type Party string

// The parties.
const (
	Platform Party = "platform"
	Tenant   Party = "tenant"
)

func (p Party) check(setting string) error {
	if p != Platform && p != Tenant {
		return fmt.Errorf("%s: %.40q: want usage.Platform or usage.Tenant", setting, p)
	}
	return nil
}

// Labels say whose usage a record is and where it arose. As a filter, they
// match the records that agree with every label that is not empty.
type Labels struct {
	Tenant     string
	Project    string
	Run        string
	Model      string
	Connection string // the name of a provider connection; never its key
	Payer      Party  // Tenant if the connection uses the tenant's own key
}

// A Dimension is one of the [Labels], to group sums by.
type Dimension int

// The dimensions.
const (
	ByTenant Dimension = iota
	ByProject
	ByRun
	ByModel
	ByConnection
	ByPayer
	dimensions
)

var columns = [dimensions]string{"tenant", "project", "run", "model", "connection", "payer"}

const labelColumns = "tenant, project, run, model, connection, payer"

// fields returns the labels in the order of the dimensions.
func (l *Labels) fields() [dimensions]*string {
	return [...]*string{&l.Tenant, &l.Project, &l.Run, &l.Model, &l.Connection, (*string)(&l.Payer)}
}

// with returns the labels followed by more, to bind or to scan into.
func (l *Labels) with(more ...any) []any {
	all := make([]any, 0, int(dimensions)+len(more))
	for _, field := range l.fields() {
		all = append(all, field)
	}
	return append(all, more...)
}

func (l Labels) check() error {
	for d, field := range l.fields() {
		if err := sqlstore.CheckText("the "+columns[d]+" label", *field, maxText); err != nil {
			return err
		}
	}
	if l.Payer == "" {
		return nil
	}
	return l.Payer.check("Payer")
}

// A selection is a condition on records. Values reach it only as parameters.
type selection struct {
	terms []string
	args  []any
}

// selectRecords matches filter from one microsecond up to, but not including, another.
func selectRecords(filter Labels, from, to int64) *selection {
	s := &selection{}
	s.and("at >= " + s.bind(from))
	s.and("at < " + s.bind(to))
	for d, field := range filter.fields() {
		if *field != "" {
			s.and(columns[d] + " = " + s.bind(*field))
		}
	}
	return s
}

func (s *selection) bind(value any) (placeholder string) {
	s.args = append(s.args, value)
	return fmt.Sprint("$", len(s.args))
}

func (s *selection) and(term string) { s.terms = append(s.terms, term) }

func (s *selection) sql() string {
	return " FROM weir_usage_record WHERE " + strings.Join(s.terms, " AND ")
}
