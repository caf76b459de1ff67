//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kballard/go-shellquote"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

// byKubectl is the least that a job without "whdev test" does: it stores each object, and deletes it again.
const byKubectl = `export KUBECACHEDIR="$TMPDIR"
for file in cases/*.json; do
  kubectl create -o yaml -f "$file" >result.yaml && kubectl delete --wait=false -f "$file" >/dev/null
done`

func BenchmarkCases(b *testing.B) {
	heading("cases", "`whdev test`, ms", "`up --sandbox` and kubectl, ms", "whdev is faster by")
	server := h.NewUserOnBareServer(b)
	random := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, 10, 100} {
		u := server.Colleague()
		u.Example("go")
		u.Shell("rm cases/*")
		for i := range count {
			u.Write(fmt.Sprintf("cases/%d.json", i), string(jsondoc.Encode(pod(random, 3<<10))))
		}
		u.Run(0, "test", "--update", "--to", u.FreePort())

		var ours, theirs samples
		for range rounds {
			ours = append(ours, milliseconds(func() { u.Run(0, "test", "--to", u.FreePort()) }))
			theirs = append(theirs, milliseconds(func() {
				up := u.Up("--sandbox", "--ignore", "result.yaml", "--to", u.FreePort())
				u.Shell("export KUBECONFIG=" + shellquote.Join(up.Ready.Kubeconfig) + "\n" + byKubectl)
				up.Stop()
			}))
		}
		row(fmt.Sprint(count), ours.String(), theirs.String(), fmt.Sprintf("%.2fx", theirs.median()/ours.median()))
	}
}
