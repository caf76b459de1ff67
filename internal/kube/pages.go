package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/timeouts"
)

const (
	// A list's first page has firstPage objects. The others have what fits in pageBytes, up to maxPage.
	firstPage = 50
	maxPage   = 1000
	pageBytes = 2 << 20
)

// Page is a part of a list.
type Page struct {
	// Items of a built-in kind lack their apiVersion and kind.
	Items []json.RawMessage `json:"items"`
	// Metadata may say how many objects remain.
	Metadata metav1.ListMeta `json:"metadata"`
	// IsNewer says that the list's snapshot had expired, so this page and the rest are of a later time.
	IsNewer bool `json:"-"`

	bytes int
}

// ListPages visits the objects at a path, a few megabytes at a time.
func (c *Client) ListPages(ctx context.Context, path string, visit func(Page) error) error {
	limit := firstPage
	token := ""
	for {
		page, err := c.pageOrNewer(ctx, path, limit, token)
		if err != nil {
			return err
		}
		if err := visit(page); err != nil || page.Metadata.Continue == "" {
			return err
		}
		if page.Metadata.Continue == token {
			return errors.New("the server gives the same page again and again")
		}
		token = page.Metadata.Continue
		if len(page.Items) > 0 {
			limit = max(1, min(maxPage, pageBytes*len(page.Items)/page.bytes))
		}
	}
}

// pageOrNewer goes on from the same object after a 410, with the token that the API server offers for that.
func (c *Client) pageOrNewer(ctx context.Context, path string, limit int, token string) (Page, error) {
	page, err := c.page(ctx, path, limit, token)
	refusal, isStatus := errors.AsType[*apierrors.StatusError](err)
	if !isStatus || !apierrors.IsResourceExpired(err) || refusal.ErrStatus.Continue == "" {
		return page, err
	}
	page, err = c.page(ctx, path, limit, refusal.ErrStatus.Continue)
	page.IsNewer = true
	return page, err
}

func (c *Client) page(ctx context.Context, path string, limit int, token string) (Page, error) {
	ctx, cancel := context.WithTimeout(ctx, timeouts.APIRequest)
	defer cancel()
	request := c.Request(http.MethodGet, path).Param("limit", strconv.Itoa(limit))
	if token != "" {
		request.Param("continue", token)
	}
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return Page{}, err
	}
	reply, _ := result.Raw() // its error was checked above
	page := Page{bytes: len(reply)}
	if err := jsondoc.Decode(reply, &page); err != nil {
		return Page{}, fmt.Errorf("its %d bytes are no list in JSON", len(reply)) // the parser would quote them
	}
	return page, nil
}
