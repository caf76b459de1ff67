package apiserver

import (
	"archive/zip"
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
)

func labelAndKeep(e h.Exchange) {
	switch {
	case e.Path == "/m":
		e.SetLabel("by", "webhook")
	case e.Operation == "DELETE":
		e.Deny("it stays")
	default:
		describeRequest(e)
	}
}

func TestRecordedCallsBecomeCases(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	rules := h.Rules("", "pods,configmaps,secrets", "CREATE,UPDATE")
	u.Write("hooks.yaml", h.Configuration("Mutating", "m", h.Hook("m", rules))+
		h.Configuration("Validating", "v", h.Hook("v", h.Rules("", "pods,configmaps,secrets", "*"))))
	to := u.Webhook(labelAndKeep)
	up := u.Up("-f", "hooks.yaml", "--to", to)
	for range 3 {
		u.Accepted(u.Create(strings.Replace(h.Pod("web-", ""), "name:", "generateName:", 1)))
	}
	u.Accepted(u.Create(named("v1", "Secret", "s", "stringData: {password: correct-horse-battery}")))
	u.Accepted(u.Create(h.ConfigMap("settings")))
	u.Accepted(u.Patch(u.In("configmaps/settings"), `{"data":{"a":null,"c":"d"}}`))
	u.Contains(u.Delete(u.In("configmaps/settings")).String(), "it stays")
	u.Eventually("all is recorded", func() error { return h.Has(u.Run(0, "logs").Stdout, "it stays") })

	p := openPage(u, up.Ready.UI)
	p.shows("#count", "13 calls")
	p.MustElement("#search").MustInput("configmap")
	p.shows("#count", "5 of 13")
	downloaded := p.Browser().MustWaitDownload()
	p.MustElement("#cases").MustClick()
	content := downloaded()
	archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	u.Must(err)
	p.shows("#saved", "cases.zip", "3 cases")
	p.MustElement("#call-13").MustClick()
	p.shows("#detail", "13 DELETE")
	downloaded = p.Browser().MustWaitDownload()
	p.MustElement("#case").MustClick()
	u.Equal(string(downloaded()), u.Run(0, "show", "13", "--export", "case").Stdout)
	p.keep("cases")
	up.Stop()

	saved := u.Run(0, "show", "all", "--export", "case", "--dir", "cases")
	u.Contains(saved.Stderr, "Wrote 5 cases")
	for _, file := range archive.File {
		u.Contains(saved.Stdout, filepath.FromSlash(file.Name))
	}
	u.Contains(u.Run(0, "show", "all", "--export", "case", "--dir", "cases").Stderr, "Wrote 0 cases; 5 were there")
	u.Lacks(u.Shell("cat cases/*"), "correct-horse", "Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5", "uid:", "managedFields")

	u.Run(0, "test", "--update", "-f", "hooks.yaml", "--to", to)
	u.Contains(u.Shell("cat cases/create-pod-web-*.expected.yaml"), "labels.by: webhook", "CREATE Pod by admin")
	u.Contains(u.Shell("cat cases/update-*.expected.yaml"), "object.data=map[c:d] oldObject.data=map[a:b]")
	u.Contains(u.Shell("cat cases/delete-*.expected.yaml"), "outcome: deny", "it stays")
	u.Contains(u.Shell("cat cases/create-secret-*.expected.yaml"), "outcome: accept")
}

func TestExportedCasesReachTheWebhook(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	class := "class-" + u.Namespace
	u.Install(named("node.k8s.io/v1", "RuntimeClass", class, "handler: a, overhead: {podFixed: {cpu: 1}}"))
	u.Write("hooks.yaml", h.Configuration("Validating", "v", h.Hook("core", h.Rules("", "pods,secrets", "CREATE")),
		h.Hook("jobs", h.Rules("batch", "jobs", "*")),
		h.Hook("rbac", h.Rules("rbac.authorization.k8s.io", "roles", "*"))))
	to := u.Webhook(h.Exchange.Allow)
	up := u.Up("-f", "hooks.yaml", "--to", to)
	const template = "spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}"
	job := "/apis/batch/v1/namespaces/" + u.Namespace + "/jobs/a"
	u.Accepted(u.Create(named("batch/v1", "Job", "a", template)))
	u.Accepted(u.Patch(job, `{"spec":{"suspend":true}}`))
	u.Accepted(u.Create(h.Pod("a", "runtimeClassName: "+class)))
	u.Accepted(u.Create(named("v1", "Secret", "a",
		`type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: '{"auths":{}}'}`)))
	u.Accepted(u.Create(named("rbac.authorization.k8s.io/v1", "Role", "a",
		`rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]`)))
	up.Stop()

	u.Run(0, "show", "all", "--export", "case", "--dir", "cases")
	u.Shell("sed -i.old 's/system:masters/developers/' cases/*.yaml")
	said := u.Run(0, "test", "--update", "-f", "hooks.yaml", "--to", to).Stdout
	u.Contains(said, "5 updated")
	u.Lacks(said, "refuse", "no webhook")
}
