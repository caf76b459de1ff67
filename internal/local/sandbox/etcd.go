package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/whdev/whdev/internal/base/jsondoc"
)

const (
	etcdTimeout = 30 * time.Second

	// The API server's keys are those from firstKey up to afterKeys.
	firstKey  = "/registry/"
	afterKeys = "/registry0"
)

// etcd is the address of a sandbox's, which serves its API as JSON too.
type etcd string

// entry is one key of etcd's, which is one object of the API server's.
type entry struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
	// Revision is that of its last change.
	Revision string `json:"mod_revision"`
}

type etcdRequest struct {
	Key      []byte `json:"key"`
	RangeEnd []byte `json:"range_end,omitempty"`
	KeysOnly bool   `json:"keys_only,omitempty"`
	Value    []byte `json:"value,omitempty"`
}

type etcdResponse struct {
	Header struct {
		Revision string `json:"revision"`
	} `json:"header"`
	Entries []entry `json:"kvs"`
}

func (e etcd) list(ctx context.Context, withValues bool) ([]entry, error) {
	all := etcdRequest{Key: []byte(firstKey), RangeEnd: []byte(afterKeys), KeysOnly: !withValues}
	response, err := e.call(ctx, "range", all)
	return response.Entries, err
}

func (e etcd) put(ctx context.Context, key, value []byte) (revision string, err error) {
	response, err := e.call(ctx, "put", etcdRequest{Key: key, Value: value})
	return response.Header.Revision, err
}

func (e etcd) delete(ctx context.Context, key []byte) error {
	_, err := e.call(ctx, "deleterange", etcdRequest{Key: key})
	return err
}

func (e etcd) call(ctx context.Context, method string, sent etcdRequest) (answer etcdResponse, err error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	body, _ := json.Marshal(sent) // it is plain data
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(e)+"/v3/kv/"+method, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, fmt.Errorf("asking the sandbox's etcd: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the sandbox's etcd has failed a %s, with %s", method, response.Status)
	}
	return answer, jsondoc.Decode(text, &answer)
}
