package relay

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/whdev/whdev/tunnel/wire"
)

func TestLimitsRefuseAtOnceAndRecover(t *testing.T) {
	var held sync.WaitGroup
	release := make(chan struct{})
	server := NewServer(func(context.Context, wire.Request) wire.Response {
		held.Done()
		<-release
		return wire.Response{Status: http.StatusOK}
	})
	call := func(size int64) wire.Response {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader("{}"))
		request.ContentLength = size
		return server.call(request)
	}
	if got := call(wire.MaxBody + 1); !strings.Contains(string(got.Body), "32 MiB") {
		t.Errorf("a large body gets %d %s", got.Status, got.Body)
	}
	var calls sync.WaitGroup
	held.Add(MaxCalls)
	for range MaxCalls {
		calls.Go(func() { call(2) })
	}
	held.Wait()
	if got := call(2); got.Status != http.StatusBadGateway || !strings.Contains(string(got.Body), "1024 calls") {
		t.Errorf("one call too many gets %d %s", got.Status, got.Body)
	}
	close(release)
	calls.Wait()
	held.Add(1)
	if call(2).Status != http.StatusOK {
		t.Error("the limit has not recovered")
	}
}
