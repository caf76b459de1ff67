package harness

import (
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/kube/names"
)

const managedByWhdev = "app.kubernetes.io/managed-by=whdev"

// runObjectPaths lists every kind of object that a run creates.
func runObjectPaths() []string {
	return []string{
		Mutating, Validating, names.ClusterRolesPath, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"/api/v1/pods", "/api/v1/services", "/api/v1/serviceaccounts", "/api/v1/namespaces",
	}
}

// Leftovers is an error while anything labelled as whdev's is in the cluster.
func (u *User) Leftovers() error { return noneLeft(u.Admin, managedByWhdev, runObjectPaths()...) }

// Registered is an error while whdev has a webhook configuration in the cluster.
func (u *User) Registered() error { return noneLeft(u.Admin, managedByWhdev, Mutating, Validating) }

// OwnLeftovers is Leftovers for this user's runs only, in a test that shares its cluster with others.
func (u *User) OwnLeftovers() error { return noneLeft(u.Admin, u.ownRuns(), runObjectPaths()...) }

// OwnRegistered is Registered for this user's runs only.
func (u *User) OwnRegistered() error { return noneLeft(u.Admin, u.ownRuns(), Mutating, Validating) }

// ownRuns is a label selector for the objects of every run that the user has started.
func (u *User) ownRuns() string {
	u.Helper()
	const maxGenerations = 9
	runs, err := os.ReadDir(u.State.Runs())
	u.Must(err)
	var generations []string
	for _, run := range runs {
		if !run.IsDir() {
			continue
		}
		generations = append(generations, run.Name())
		for n := 2; n <= maxGenerations; n++ {
			generations = append(generations, fmt.Sprintf("%s-%d", run.Name(), n))
		}
	}
	u.Must(Expect(len(generations) > 0, "the user has started no run"))
	return names.GenerationLabel + " in (" + strings.Join(generations, ",") + ")"
}

func noneLeft(admin *kube.Client, selector string, paths ...string) error {
	for _, path := range paths {
		list := Do(admin.Request(http.MethodGet, path).Param("labelSelector", selector))
		if list.Err != nil {
			return list.Err
		}
		if name := jsondoc.Get[string](list.Object, "items", "0", "metadata", "name"); name != "" {
			return fmt.Errorf("%s/%s is left", path, name)
		}
	}
	return nil
}
