// Command installed is the webhook that tests run in a pod. It sets the
// annotation "installed", converts anything, and breaks on objects named for it.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"time"
)

type object = map[string]json.RawMessage

type review struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Request    *struct {
		UID, DesiredAPIVersion json.RawMessage
		Name                   string
		Objects                []object
	} `json:"request,omitempty"`
	Response object `json:"response"`
}

func encode[T any](value T) json.RawMessage {
	encoded, err := json.Marshal(value)
	if err != nil {
		log.Fatal(err)
	}
	return encoded
}

func serve(w http.ResponseWriter, r *http.Request) {
	var call review
	if json.NewDecoder(r.Body).Decode(&call) != nil || call.Request == nil {
		http.Error(w, "no review", http.StatusBadRequest)
		return
	}
	switch call.Request.Name {
	case "panic":
		panic("asked to")
	case "slow":
		time.Sleep(150 * time.Millisecond)
	case "die":
		go func() { panic("asked to die") }()
		time.Sleep(time.Second)
	}
	if call.Kind == "ConversionReview" {
		call.Response = convert(call)
	} else {
		call.Response = annotate()
	}
	call.Response["uid"] = call.Request.UID
	call.Request = nil
	_, _ = w.Write(encode(call))
}

func annotate() object {
	patch := []byte(`[{"op":"add","path":"/metadata/annotations","value":{"installed":"yes"}}]`)
	return object{"allowed": encode(true), "patchType": encode("JSONPatch"), "patch": encode(patch)}
}

func convert(call review) object {
	for _, converted := range call.Request.Objects {
		converted["apiVersion"] = call.Request.DesiredAPIVersion
	}
	return object{"result": json.RawMessage(`{"status":"Success"}`), "convertedObjects": encode(call.Request.Objects)}
}

func main() {
	server := &http.Server{Addr: ":8443", Handler: http.HandlerFunc(serve), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServeTLS(os.Args[1]+"/tls.crt", os.Args[1]+"/tls.key"))
}
