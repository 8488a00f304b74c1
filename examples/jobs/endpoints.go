package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/queue"
	"github.com/weir/weir/capacity/quota"
	"github.com/weir/weir/capacity/usage"
)

func (s *service) submit(w http.ResponseWriter, r *http.Request, tenant string) {
	payload, err := io.ReadAll(r.Body) // the guard bounds the body
	if err != nil || json.Unmarshal(payload, new(script)) != nil {
		http.Error(w, `want a script such as {"turns": 3}`, http.StatusBadRequest)
		return
	}
	job, err := s.queue.Submit(r.Context(), queue.Request{
		Tenant:         tenant,
		Initiator:      tenant, // a real service has users within a tenant
		ExclusiveKey:   r.PathValue("project"),
		IdempotencyKey: r.Header.Get("Idempotency-Key"),
		Payload:        payload,
	})
	s.reply(w, http.StatusAccepted, job, err)
}

func (s *service) list(w http.ResponseWriter, r *http.Request, tenant string) {
	page, err := s.queue.List(r.Context(), queue.Query{Scope: queue.Scope{Tenant: tenant}, After: jobID(r.FormValue("after"))})
	s.reply(w, http.StatusOK, page, err)
}

func (s *service) get(w http.ResponseWriter, r *http.Request, tenant string) {
	job, err := s.queue.Get(r.Context(), tenant, jobID(r.PathValue("id")))
	s.reply(w, http.StatusOK, job, err)
}

func (s *service) withdraw(w http.ResponseWriter, r *http.Request, tenant string) {
	reason := cmp.Or(r.FormValue("reason"), "no longer wanted")
	job, err := s.queue.Withdraw(r.Context(), tenant, jobID(r.PathValue("id")), tenant, reason)
	s.reply(w, http.StatusOK, job, err)
}

// jobID returns 0, which no job has, for what is not a number.
func jobID(text string) int64 {
	id, _ := strconv.ParseInt(text, 10, 64)
	return id
}

// An upload is a tar.gz archive, unpacked into a folder of its own.
type upload struct {
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
}

func (s *service) upload(w http.ResponseWriter, r *http.Request, tenant string) {
	u, err := s.unpack(r.Context(), quota.Scope{Tenant: tenant, Project: r.PathValue("project")}, r.Body)
	s.reply(w, http.StatusCreated, u, err)
}

func (s *service) unpack(ctx context.Context, scope quota.Scope, archive io.Reader) (u upload, err error) {
	u.ID = rand.Text()
	dir := s.folder(scope, u.ID)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return u, err
	}
	defer os.Remove(dir) // only if it is still empty
	transfer, err := s.storage.Begin(ctx, scope, dir, uploadLimits)
	if err != nil {
		return u, err
	}
	defer transfer.Close()
	if err := transfer.ExtractTarGz(ctx, archive); err != nil {
		return u, err
	}
	u.Bytes = transfer.Bytes()
	return u, s.storage.Commit(ctx, transfer, u.ID, quota.Amounts{uploadCount: 1})
}

func (s *service) deleteUpload(w http.ResponseWriter, r *http.Request, tenant string) {
	scope, id := quota.Scope{Tenant: tenant, Project: r.PathValue("project")}, r.PathValue("id")
	dir := s.folder(scope, id)
	defer os.Remove(dir) // only if it is now empty
	err := s.storage.Remove(r.Context(), scope, dir, id)
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	s.reply(w, http.StatusOK, struct{}{}, err)
}

// sweepUploads mends what a crash has left of uploads and deletions. Nothing may be
// using the folders.
func (s *service) sweepUploads(ctx context.Context) error {
	folders, err := os.ReadDir(s.uploads)
	for _, folder := range folders {
		err = errors.Join(err, s.storage.Sweep(ctx, filepath.Join(s.uploads, folder.Name()), time.Nanosecond))
	}
	return err
}

// folder is named by a hash, so that nothing a client sends becomes a path.
func (s *service) folder(scope quota.Scope, id string) string {
	name := sha256.Sum256(fmt.Appendf(nil, "%q", []string{scope.Tenant, scope.Project, id}))
	return filepath.Join(s.uploads, fmt.Sprintf("%x", name[:16]))
}

func (s *service) sumUsage(w http.ResponseWriter, r *http.Request, tenant string) {
	totals, err := s.usage.Sum(r.Context(), usage.Query{
		Filter: usage.Labels{Tenant: tenant},
		By:     []usage.Group{usage.ByConnection},
	})
	s.reply(w, http.StatusOK, totals, err)
}

func (s *service) setBrake(w http.ResponseWriter, r *http.Request, operator string) {
	change := admission.BrakeChange{Mode: admission.BrakeDrain} // a missing mode must not release it
	err := json.NewDecoder(r.Body).Decode(&change)
	change.Actor = operator
	if err := cmp.Or(err, change.Validate()); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	err = s.queue.Brake().Set(r.Context(), change)
	s.reply(w, http.StatusOK, s.queue.Brake().State(change.Tenant), err)
}

// reply writes value as JSON, or else the answer that fits err.
func (s *service) reply(w http.ResponseWriter, status int, value any, err error) {
	exceeded, isExceeded := errors.AsType[*quota.ExceededError](err)
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(value) // the client may have gone
	case isExceeded:
		http.Error(w, exceeded.Error(), http.StatusRequestEntityTooLarge)
	case errors.Is(err, quota.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case queue.WriteError(w, err) == http.StatusInternalServerError:
		s.logger.Error("request failed", "error", err)
	}
}
