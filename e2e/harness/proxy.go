package harness

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/whdev/whdev/internal/kube"
)

// APIProxy passes requests on to the user's cluster, as its admin. Answered, if
// it is not nil, sees each response before the client does.
func (u *User) APIProxy(answered func(*http.Response) error) http.Handler {
	u.Helper()
	server, err := url.Parse(u.Admin.Config.Host)
	u.Must(err)
	transport, err := kube.UpgradableTransport(u.Admin.Config)
	u.Must(err)
	return &httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(server) },
		Transport:      transport,
		FlushInterval:  -1,
		ErrorHandler:   func(http.ResponseWriter, *http.Request, error) {},
		ModifyResponse: answered,
	}
}

// ThroughProxy sends the user's requests to a handler.
func (u *User) ThroughProxy(handler http.Handler) *httptest.Server {
	u.Helper()
	proxy := httptest.NewServer(handler)
	u.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	u.EditKubeconfig(func(c *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*c = clientcmdapi.Cluster{Server: proxy.URL}
		*user = clientcmdapi.AuthInfo{}
	})
	return proxy
}
