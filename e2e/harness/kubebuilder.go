package harness

import (
	"os"
	"path/filepath"
)

const kubebuilder = "sigs.k8s.io/kubebuilder/v4@v4.16.0"

// Scaffold generates a kubebuilder project in the user's directory. Its Widget is
// stored at v1, has a v2, and gets foo "defaulted".
func (u *User) Scaffold() {
	u.Helper()
	cache, err := os.UserCacheDir()
	u.Must(err)
	tools := filepath.Join(cache, "whdev-tools", "kubebuilder")
	u.Env = append(u.Env, "PATH="+tools+string(os.PathListSeparator)+os.Getenv("PATH"), "LOCALBIN="+tools)
	u.Shell(`[ -x "$LOCALBIN/kubebuilder" ] || GOFLAGS= GOBIN=$LOCALBIN go install ` + kubebuilder + `
kubebuilder init --domain example.com --repo example.com/shop --project-name shop \
  --fetch-deps=false --skip-go-version-check`)
	u.LendModules("example.com/shop")
	u.Shell(`
kubebuilder create api --group shop --version v1 --kind Widget --resource --controller --make=false
kubebuilder create api --group shop --version v2 --kind Widget --resource --controller=false --make=false
kubebuilder create webhook --group shop --version v1 --kind Widget \
  --defaulting --programmatic-validation --conversion --spoke v2 --make=false`)
	const placeholder = "// TODO(user): fill in your defaulting logic."
	u.Edit("internal/webhook/v1/widget_webhook.go", placeholder, `obj.Spec.Foo = new("defaulted")`)
	u.Edit("api/v2/widget_conversion.go", "// dst.Spec.Size = src.Spec.Replicas", "dst.Spec.Foo = src.Spec.Foo")
	u.Edit("api/v2/widget_conversion.go", "// dst.Spec.Replicas = src.Spec.Size", "dst.Spec.Foo = src.Spec.Foo")
	u.Shell("make manifests generate")
}
