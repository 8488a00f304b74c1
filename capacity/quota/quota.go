// Package quota bounds what tenants store.
//
// A [Transfer] receives uploads and unpacks archives into a folder, within
// [Limits] and all or nothing. [Copy] bounds any other stream. A [Ledger] keeps
// storage and entity ceilings per tenant and project in SQLite or PostgreSQL.
// Each works without the others.
package quota

import (
	"errors"
	"fmt"
	"math"
)

// Unlimited lifts a limit or a ceiling.
const Unlimited = -1

// ErrInvalid is wrapped by errors that are the input's doing but pass no limit:
// a broken stream, a corrupt archive, an unsafe or repeated name, or a scope,
// ID or amount that a [Ledger] cannot take.
//
// A transfer refuses:
//
//   - a name that leaves the folder, is used twice, is not UTF-8, has control
//     characters or passes 1,000 bytes;
//   - a backslash in a tar's name, a device, a pipe, and a link unless [Limits.Links]
//     allows it;
//   - a wrong size or checksum, encryption, and headers out of all proportion to
//     [Limits.Files].
var ErrInvalid = errors.New("quota: invalid input")

// A Resource is something that is counted against a limit or a ceiling.
// Applications name their own for a [Ledger], such as "documents".
type Resource string

// Storage is the usual name in a [Ledger] for stored bytes.
const Storage Resource = "storage_bytes"

// The resources that [Limits] bound.
const (
	FileBytes  Resource = "file_bytes"
	TotalBytes Resource = "total_bytes"
	Files      Resource = "files"
	Depth      Resource = "depth"
	// ArchiveBytes is the size of an archive or form with its headers and
	// encoding. Its limit follows from the others, and no ordinary one comes near it.
	ArchiveBytes Resource = "archive_bytes"
)

// An ExceededError reports growth refused at a limit or a ceiling.
type ExceededError struct {
	Resource Resource `json:"resource"`
	Scope    Scope    `json:"scope,omitzero"` // whose ceiling it was; zero for a transfer's limit
	Limit    int64    `json:"limit"`
	// Observed is what the use would have become. For a stream it is a lower
	// bound, since reading stops at the limit.
	Observed int64 `json:"observed"`
}

func (e *ExceededError) Error() string {
	whose := "the limit"
	switch {
	case e.Scope.Project != "":
		whose = "the project's ceiling"
	case e.Scope.Tenant != "":
		whose = "the tenant's ceiling"
	}
	return fmt.Sprintf("quota: %s would reach %d; %s is %d", e.Resource, e.Observed, whose, e.Limit)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// bound turns Unlimited into a number that can be compared.
func bound(limit int64) int64 {
	if limit == Unlimited {
		return math.MaxInt64
	}
	return limit
}
