package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/weir/weir/capacity/queue"
	"github.com/weir/weir/capacity/quota"
	"github.com/weir/weir/capacity/usage"
)

// uploadCount is a resource of its own, because an empty archive holds no bytes.
const uploadCount quota.Resource = "uploads"

// The bounds are tiny, so that the tour reaches them.
var (
	queueCeilings = queue.Ceilings{
		Version: 1,
		Running: 1, TenantRunning: 1,
		Queued: 100, TenantQueued: 4,
		Wait: time.Hour, Payload: 1 << 10,
	}
	storageCeilings = quota.Ceilings{quota.Storage: {Tenant: 1 << 20}, uploadCount: {Tenant: 20, Project: 5}}
	uploadLimits    = quota.Limits{TotalBytes: 1 << 20, Files: 100}
	spendingAlert   = usage.Threshold{Name: "first cent", Audience: usage.Platform, Metric: usage.Spend, Period: usage.Ever, Level: 10_000}
)

// A service keeps all its state in one folder.
type service struct {
	uploads string
	logger  *slog.Logger
	tell    func(recipient, message string) // stands in for mail or a webhook
	db      *sql.DB
	queue   *queue.Queue
	storage *quota.Ledger
	usage   *usage.Ledger
	handler http.Handler
}

func openService(ctx context.Context, dir string, logger *slog.Logger, tell func(recipient, message string)) (_ *service, err error) {
	s := &service{uploads: filepath.Join(dir, "uploads"), logger: logger, tell: tell}
	if err := os.MkdirAll(s.uploads, 0o700); err != nil {
		return nil, err
	}
	s.db, err = sql.Open("sqlite", filepath.Join(dir, "jobs.db"))
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.db.Close()
		}
	}()
	s.queue, err = queue.Open(ctx, s.db, queue.Config{Ceilings: queueCeilings, Notify: s.notify, Logger: logger})
	if err != nil {
		return nil, err
	}
	s.storage, err = quota.OpenVersioned(ctx, s.db, 1, storageCeilings)
	if err != nil {
		return nil, err
	}
	if err := s.sweepUploads(ctx); err != nil {
		return nil, err
	}
	s.usage, err = usage.Open(ctx, s.db)
	if err != nil {
		return nil, err
	}
	s.handler, err = s.routes()
	if err != nil {
		return nil, err
	}
	return s, s.usage.SetThreshold(ctx, spendingAlert)
}

// notify passes on a job's ending, and the alerts that its spending raised.
func (s *service) notify(ctx context.Context, job queue.Job) error {
	err := s.usage.Deliver(ctx, func(_ context.Context, a usage.Alert) error {
		s.tell(string(a.Threshold.Audience), fmt.Sprintf("spending reached %q", a.Threshold.Name))
		return nil
	})
	if err == nil {
		s.tell(job.Tenant, fmt.Sprintf("job %d ended as %s", job.ID, job.State))
	}
	return err
}
