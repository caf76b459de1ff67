package followup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"k8s.io/client-go/rest"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/base/timeouts"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

const (
	// The pause before each read of the object is twice the one before.
	firstReadAfter   = 150 * time.Millisecond
	longestReadPause = 3 * time.Second
	// maxVersionsBack bounds the walk through an object's history.
	maxVersionsBack = 8
	// timestampSlack allows for timestamps in whole seconds.
	timestampSlack = 2 * time.Second
)

func metaOf(object json.RawMessage) metav1.ObjectMeta {
	var head metav1.PartialObjectMetadata
	_ = json.Unmarshal(object, &head) // empty metadata proves nothing, which is right
	return head.ObjectMeta
}

func resourceOf(r *webhook.Review) kube.Resource {
	return kube.Resource{
		GroupVersionResource: schema.GroupVersionResource(r.Resource),
		Subresource:          r.SubResource,
		Namespaced:           r.Namespace != "" && r.Resource.Resource != "namespaces",
	}
}

// readBack compares the patched object with the version that its write stored.
func (c *Checker) readBack(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	review := report.Review
	if !patchesStoredObject(review) {
		return nil
	}

	versions := history{client: c.cluster(), review: review}
	stored, err := versions.storedBy(ctx, ex)
	if err == nil && c.writes.mayBeConcurrent(ex, review) {
		err = errors.New("another call was for the same object at about that time")
	}
	if err != nil {
		return notChecked(err)
	}
	return c.judgeStored(ctx, ex, report, stored)
}

// patchesStoredObject is false of a subresource whose body is another kind.
func patchesStoredObject(review *webhook.Review) bool {
	return slices.Contains([]string{"", "status", "ephemeralcontainers", "resize"}, review.SubResource)
}

func notChecked(why error) *records.Update {
	return &records.Update{Stored: records.NotChecked + ": " + why.Error()}
}

func (c *Checker) judgeStored(
	ctx context.Context, ex *proxy.Exchange, report analyze.Report, stored json.RawMessage,
) *records.Update {
	lost := lostChanges(report, stored)
	if len(lost) == 0 {
		return &records.Update{Stored: "the stored object has the patch"}
	}
	u := &records.Update{Stored: "the stored object lacks part of the patch"}
	if !findings.Has(report.Findings, findings.PatchDiscardedByServer) {
		u.Findings = readSuspects(ctx, c.cluster(), ex.Hook, report.Review).explain(lost)
	}
	return u
}

func lostChanges(report analyze.Report, stored json.RawMessage) []jsondoc.Change {
	parse := func(object json.RawMessage) jsondoc.Value { return jsondoc.WithoutNoise(jsondoc.Parse(object)) }
	lost := jsondoc.Lost(parse(report.Review.Object), parse(report.Patched), parse(stored))
	// The API server moves a Secret's stringData into data.
	return slices.DeleteFunc(lost, func(change jsondoc.Change) bool {
		return report.Review.IsSecret() && change.Path.Under("stringData")
	})
}

// history reads the stored versions of the object that a review is about.
type history struct {
	client *kube.Client
	review *webhook.Review
}

func (h history) request() *rest.Request {
	return h.client.Request(http.MethodGet, resourceOf(h.review).Path(h.review.Namespace))
}

// storedBy returns the version of the object that a call's write made. It walks
// back from the current one, so a later edit cannot pass for a loss.
func (h history) storedBy(ctx context.Context, ex *proxy.Exchange) (json.RawMessage, error) {
	base := metaOf(h.review.OldObject).ResourceVersion // empty for a create
	version, err := h.awaitChange(ctx, base)
	if err != nil {
		return nil, err
	}

	for range maxVersionsBack {
		earlier, err := h.before(ctx, version)
		if err != nil {
			return nil, err
		}
		if metaOf(earlier).ResourceVersion == base {
			return version, h.verifyWriter(ctx, ex, metaOf(version))
		}
		if earlier == nil {
			break
		}
		version = earlier
	}
	return nil, errors.New("the object has changed too often since")
}

// awaitChange returns the object once it has another resourceVersion than base.
func (h history) awaitChange(ctx context.Context, base string) (json.RawMessage, error) {
	for delay := firstReadAfter; delay <= longestReadPause; delay *= 2 {
		if err := timeouts.Sleep(ctx, delay); err != nil {
			return nil, err
		}
		current, err := kube.Into[json.RawMessage](ctx, h.request().Suffix(h.review.Name))
		switch {
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, err
		case metaOf(*current).ResourceVersion != base:
			return *current, nil
		}
	}
	return nil, errors.New("the write was refused later, or changed nothing")
}

// before returns the object as it was just before a version, or nil if it did not exist.
func (h history) before(ctx context.Context, version json.RawMessage) (json.RawMessage, error) {
	revision, err := strconv.ParseUint(metaOf(version).ResourceVersion, 10, 64)
	if err != nil {
		return nil, errors.New("this API has no history")
	}

	// Only a list can be had at an exact revision.
	list := h.request().
		Param("fieldSelector", "metadata.name="+h.review.Name).
		Param("resourceVersion", fmt.Sprint(revision-1)).
		Param("resourceVersionMatch", "Exact")
	earlier, err := kube.Into[struct{ Items []json.RawMessage }](ctx, list)
	if err != nil {
		return nil, fmt.Errorf("reading the object's history: %w", err)
	}
	if len(earlier.Items) == 0 {
		return nil, nil
	}
	return earlier.Items[0], nil
}

// verifyWriter checks that the version is this call's and not another writer's.
func (h history) verifyWriter(ctx context.Context, ex *proxy.Exchange, stored metav1.ObjectMeta) error {
	errAnother := errors.New("the stored object is from another write")
	sameWrite := func(a, b metav1.ManagedFieldsEntry) bool {
		return a.Manager == b.Manager && a.Subresource == b.Subresource && a.Time.Equal(b.Time)
	}
	if !slices.EqualFunc(metaOf(h.review.Object).ManagedFields, stored.ManagedFields, sameWrite) {
		return errAnother
	}
	if h.review.Operation != "CREATE" || len(stored.ManagedFields) > 0 {
		return nil
	}

	// An object without fields has no managedFields, and so no time but its creation's.
	now, err := h.client.Now(ctx)
	if err != nil {
		return err
	}
	if age := now.Sub(stored.CreationTimestamp.Time); age > time.Since(ex.Start)+timestampSlack {
		return errAnother
	}
	return nil
}
