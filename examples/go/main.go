// Command go is a pod webhook with nothing but the standard library. It gives
// each pod a team label, and refuses pods that run as root.
package main

import (
	"cmp"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"time"
)

type pod struct {
	Metadata struct{ Labels map[string]string }
	Spec     struct {
		SecurityContext struct{ RunAsUser *int64 }
	}
}

type response struct {
	UID       string            `json:"uid"`
	Allowed   bool              `json:"allowed"`
	Status    map[string]string `json:"status,omitempty"`
	PatchType string            `json:"patchType,omitempty"`
	Patch     []byte            `json:"patch,omitempty"`
}

func mutate(p pod) response {
	if _, ok := p.Metadata.Labels["team"]; ok {
		return response{Allowed: true}
	}
	patch := `[{"op": "add", "path": "/metadata/labels/team", "value": "unknown"}]`
	if p.Metadata.Labels == nil { // a patch cannot add below a map that is not there
		patch = `[{"op": "add", "path": "/metadata/labels", "value": {"team": "unknown"}}]`
	}
	return response{Allowed: true, PatchType: "JSONPatch", Patch: []byte(patch)}
}

func validate(p pod) response {
	if user := p.Spec.SecurityContext.RunAsUser; user != nil && *user == 0 {
		return response{Status: map[string]string{"message": "pods may not run as root"}}
	}
	return response{Allowed: true}
}

func handle(decide func(pod) response) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			APIVersion string
			Request    struct {
				UID    string
				Object pod
			}
		}
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer := decide(review.Request.Object)
		answer.UID = review.Request.UID
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(struct {
			APIVersion string   `json:"apiVersion"`
			Kind       string   `json:"kind"`
			Response   response `json:"response"`
		}{review.APIVersion, "AdmissionReview", answer}); err != nil {
			log.Print(err)
		}
	}
}

func main() {
	routes := http.NewServeMux()
	routes.Handle("POST /mutate", handle(mutate))
	routes.Handle("POST /validate", handle(validate))

	port := cmp.Or(os.Getenv("WHDEV_PORT"), "9443")
	certFile := cmp.Or(os.Getenv("WHDEV_TLS_CERT"), "tls.crt")
	keyFile := cmp.Or(os.Getenv("WHDEV_TLS_KEY"), "tls.key")
	server := &http.Server{Addr: "127.0.0.1:" + port, Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServeTLS(certFile, keyFile))
}
