package apiserver

import (
	"fmt"
	"testing"

	h "github.com/whdev/whdev/e2e/harness"
	"github.com/whdev/whdev/internal/base/jsondoc"
)

func TestInterceptingAWorkloadTakesAllThatItServes(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	const group = "served.example.com"
	installOperator(u)
	at := func(service string) string {
		return fmt.Sprintf("clientConfig: {service: {name: %s, namespace: %s}}", service, u.Namespace)
	}
	u.Install(h.Configuration("Mutating", "whole", h.Hook("one", at("hooks"), h.InNamespaces(u))) +
		h.Configuration("Validating", "shared", h.Hook("two", at("hooks"), h.InNamespaces(u)),
			h.Hook("others", at("elsewhere"), h.UnusedRules())) +
		h.CRD(group, h.ConversionAt(at("hooks"))))
	to := u.Webhook(func(e h.Exchange) {
		if e.DesiredAPIVersion != "" {
			h.Marking("laptop")(e)
		} else {
			e.Allow()
		}
	})
	u.Contains(u.UpFails("--intercept", "deploy/other", "--to", to),
		"deploy/other serves no installed webhook; these do: deploy/"+u.Namespace+"/manager")

	up := u.StartUp("--intercept", "deploy/manager", "--to", to)
	up.Await(" try ")
	u.Contains(up.Output(), "intercepted  one.example.com", "intercepted  two.example.com",
		"conversion   things."+group)
	u.Lacks(up.Output(), "others.example.com")
	u.Must(u.Try(h.ConfigMap("a")).Err)
	u.Must(u.Create(h.Thing(group, "v2", "a")).Has(`"a":"laptop"`))
	u.Must(u.Delete(u.Things(group, "v1") + "/a").Err)
	up.Stop()

	up = u.StartUp("--intercept", "deployment/"+u.Namespace+"/manager", "--only", "crd/things."+group, "--to", to)
	up.Await(" try ")
	u.Lacks(up.Output(), "intercepted ")
	up.Stop()
	u.Eventually("everything is deleted", u.Leftovers)
}

func TestTakingOneWebhookKeepsTheOrderOfMutations(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	bystander := u.Colleague()
	appending := func(suffix string) func(h.Exchange) {
		return func(e h.Exchange) {
			before := jsondoc.Get[string](jsondoc.Parse(e.Object), "data", "a")
			e.Patch(h.Add("/data/a", fmt.Sprintf("%q", before+e.Path+suffix)))
		}
	}
	installed := u.Trusted("127.0.0.1", h.Handler(appending("")))
	hook := func(name string) string {
		return h.Hook(name, installed.ClientConfig("/"+name), h.InNamespaces(u, bystander))
	}
	u.Install(h.Configuration("Mutating", "shop", hook("first"), hook("second"), hook("third")))
	meets := func(who *h.User, want string) error { return who.Try(h.ConfigMap("a")).Has(`"a":"b` + want + `"`) }
	u.Eventually("they answer", func() error { return meets(u, "/first/second/third") })
	before := u.Essence(h.Shop)

	to := u.Webhook(appending("@laptop"))
	for _, flags := range [][]string{
		{"--intercept", "second.example.com"},
		{"--intercept", "shop", "--only", "second.example.com"},
	} {
		up := u.Up(append(flags, "--to", to)...)
		u.Must(meets(u, "/first/second@laptop/third"))
		u.Must(meets(bystander, "/first/second/third"))
		u.Contains(u.UpFails("--intercept", "third.example.com", "--to", u.FreePort()), "already intercepts")
		up.Stop()
		u.Eventually("it is as before", func() error { return meets(u, "/first/second/third") })
		u.Equal(u.Essence(h.Shop), before)
	}
}

func TestARunningWorkloadKeepsItsControllersInCharge(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Install(installOperator(u).hooks)
	markManagerReady(u)
	flags := []string{"--intercept", "operator", "--to", u.FreePort()}

	up := upInside(u, flags...)
	u.Contains(up.Output(), "manager is running, so the command gets --writes dry-run", "outside the cluster")
	u.Must(createAs(u, commandsClient(u), "futile"))
	u.Must(u.Gone(u.In("configmaps/futile")))
	u.Must(u.Try(h.ConfigMap("mine")).Err)
	u.Equal(fmt.Sprint(up.CallFor("mine").ID), "2") // after the one that asked for the kubeconfig
	u.Lacks(up.Output(), "futile")
	up.Stop()

	u.Contains(u.UpFails(append(flags, "--", "app", "--kubeconfig", u.Kubeconfig)...), "--kubeconfig-flag in place")

	for name, flag := range map[string]string{"allowed": "--writes=allow", "alongside": "--alongside"} {
		up = upInside(u, append(flags, flag)...)
		u.Must(createAs(u, commandsClient(u), name))
		u.Must(u.Get(u.In("configmaps/" + name)).Err)
		up.Stop()
	}
}

func TestAWorkloadThatStartsDuringARunEndsTheCommandsWrites(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--workload=false", "--workload"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			u := h.NewUser(t)
			o := newOperator(u, u.FreePort())
			u.Install(o.settings + o.account)
			u.Write("all.yaml", o.all())
			up := upInside(u, "-f", "all.yaml", "--to", u.FreePort(), flag)
			client := commandsClient(u)
			u.Must(createAs(u, client, "stored"))
			u.Must(u.Get(u.In("configmaps/stored")).Err)

			u.Install(o.deployment)
			markManagerReady(u)
			up.Await("is running, so the command gets --writes dry-run")
			up.Await("access to the cluster changed; restarting the webhook")
			if flag == "--workload=false" { // the process had the user's own credentials
				client = commandsClient(u)
			}
			u.Must(createAs(u, client, "futile"))
			u.Must(u.Gone(u.In("configmaps/futile")))
		})
	}
}

func TestAPodThatRunsCountsWhetherItIsReadyOrNot(t *testing.T) {
	t.Parallel()
	u := h.NewUser(t)
	u.Install(installOperator(u).hooks)
	u.Must(u.Patch(managerPath(u)+"/status", `{"status":{"replicas":1}}`).Err)
	u.Must(u.Create(h.WithMetadata(h.Pod("manager", ""), "labels: {app: manager}")).Err)
	outputOfARun := func() string {
		up := u.Up("--intercept", "operator", "--workload")
		up.Stop()
		return up.Output()
	}
	u.Lacks(outputOfARun(), "--writes dry-run") // it waits for its image
	u.Must(u.Patch(u.In("pods/manager/status"), `{"status":{"phase":"Running"}}`).Err)
	u.Contains(outputOfARun(), "is running, so the command gets --writes dry-run")
}
