package proof

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/testkit/testprog"
)

func example(name string) string {
	return string(must(os.ReadFile("../../../../examples/sidecar/" + name)))
}

// values returns the rest of each line that begins with prefix.
func values(t *testing.T, text, prefix string) (all []string) {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, prefix); found {
			all = append(all, strings.TrimSpace(rest))
		}
	}
	if all == nil {
		t.Fatalf("no line begins with %q", prefix)
	}
	return all
}

// image returns what the Containerfile runs.
func image(t *testing.T) (entrypoint, args, env []string) {
	text := example("Containerfile")
	err := errors.Join(
		json.Unmarshal([]byte(values(t, text, "ENTRYPOINT ")[0]), &entrypoint),
		json.Unmarshal([]byte(values(t, text, "CMD ")[0]), &args))
	if err != nil {
		t.Fatalf("a shell would keep SIGTERM from weir: %v", err)
	}
	return entrypoint, args, values(t, text, "ENV ")
}

var drainFlags = regexp.MustCompile(`--drain-delay=(\S+) --drain=(\S+)`)

// longestStop is how long a command line may run after SIGTERM.
func longestStop(args []string) time.Duration {
	m := drainFlags.FindStringSubmatch(strings.Join(args, " "))
	return must(time.ParseDuration(m[1])) + must(time.ParseDuration(m[2]))
}

func TestTheContainerfilesCommandServesAndDrains(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	entrypoint, args, env := image(t)
	h.stop(start(t, h.command(slices.Concat(entrypoint, args), env...), h.public), "http://:9090/healthz", "http://:9090/readyz")
}

type probe struct {
	Get struct {
		Path string
		Port int
	} `yaml:"httpGet"`
}

func (p probe) url() string { return fmt.Sprintf("http://:%d%s", p.Get.Port, p.Get.Path) }

type container struct {
	Args      []string
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
	Lifecycle struct {
		PreStop struct{ Sleep struct{ Seconds int } } `yaml:"preStop"`
	}
	Mounts []mount `yaml:"volumeMounts"`
}

type mount struct {
	Name string
	Path string `yaml:"mountPath"`
}

// A manifest has the fields of the ConfigMap and of the Deployment.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Grace      int `yaml:"terminationGracePeriodSeconds"`
				Containers []container
			}
		}
	}
}

func TestThePodIsProbedAndItsAppOutlivesTheDrain(t *testing.T) {
	t.Parallel()
	var m manifest
	for documents := yaml.NewDecoder(strings.NewReader(example("kubernetes.yaml"))); ; {
		err := documents.Decode(&m)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	pod := m.Spec.Template.Spec
	app, sidecar := pod.Containers[0], pod.Containers[1]
	preStop, grace := time.Duration(app.Lifecycle.PreStop.Sleep.Seconds)*time.Second, time.Duration(pod.Grace)*time.Second
	if stop := longestStop(sidecar.Args); stop >= preStop || preStop >= grace {
		t.Errorf("weir stops within %v, the app is told to after %v, and both are killed after %v; want that order", stop, preStop, grace)
	}

	h := newHost(t)
	policy := sidecar.Mounts[slices.IndexFunc(sidecar.Mounts, func(m mount) bool { return m.Name == "policy" })]
	for name, text := range m.Data {
		h.write(path.Join(policy.Path, name), text)
	}
	entrypoint, _, env := image(t)
	proxy := start(t, h.command(slices.Concat(entrypoint, sidecar.Args), env...), h.public)
	h.expect(app.Readiness.url(), http.StatusOK)
	h.stop(proxy, sidecar.Liveness.url(), sidecar.Readiness.url())
}

func TestTheUnitStartsReloadsAndStopsBeforeItsApp(t *testing.T) {
	t.Parallel()
	unit, h := example("weir.service"), newHost(t)
	args := strings.Fields(values(t, unit, "ExecStart=")[0])
	if !slices.Contains(strings.Fields(values(t, unit, "After=")[0]), "app.service") {
		t.Error("systemd would not stop weir before the app")
	}
	if kill := must(time.ParseDuration(values(t, unit, "TimeoutStopSec=")[0])); longestStop(args) >= kill {
		t.Errorf("weir is killed after %v, but may take %v to stop", kill, longestStop(args))
	}

	const policy = "/etc/weir/weir.yaml"
	testprog.Find(t, "kill")
	h.write(policy, "version: 1\n")
	proxy := start(t, h.command(args, "STATE_DIRECTORY=/var/lib/"+values(t, unit, "StateDirectory=")[0]), h.public)
	reload := func() error {
		for _, line := range values(t, unit, "ExecReload=") {
			line = strings.ReplaceAll(line, "$MAINPID", strconv.Itoa(proxy.cmd.Process.Pid))
			if out, err := h.command(strings.Fields(line)).CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", line, err, out)
			}
		}
		return nil
	}
	h.write(policy, "version: 1\nhttp: {rotues: []}\n")
	if reload() == nil {
		t.Error("a bad policy was reloaded")
	}
	h.write(policy, `{version: 1, http: {routes: [{name: once, match: ["GET /once"], limits: [{name: once, by: address, window: 1/h}]}]}}`)
	if err := reload(); err != nil {
		t.Fatal(err)
	}
	h.await("the new policy holds", func() bool { return statusOf("http://"+h.public+"/once") == http.StatusTooManyRequests })
	h.stop(proxy, "http://:9090/healthz", "http://:9090/readyz")
}
