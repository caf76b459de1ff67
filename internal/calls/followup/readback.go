package followup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/kube"
	"github.com/whdev/whdev/internal/webhook"
	"github.com/whdev/whdev/proxy"
)

// rivalry is how near in time two calls for one object could be taken for each other.
const rivalry = 4 * time.Second

// writes remembers which objects the recent calls were for.
type writes struct {
	mu     sync.Mutex
	recent []write
	seed   maphash.Seed
}

type write struct {
	object uint64
	id     int
	at     time.Time
}

func (w *writes) key(ex *proxy.Exchange, r *webhook.Review) uint64 {
	return maphash.Comparable(w.seed, [6]string{ex.Hook.Configuration, ex.Hook.Name, r.Resource.Resource, r.Namespace, r.Name, r.Operation})
}

func (w *writes) note(ex *proxy.Exchange, r *webhook.Review) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recent == nil {
		w.seed = maphash.MakeSeed()
	}
	for len(w.recent) > 0 && ex.Start.Sub(w.recent[0].at) > 2*rivalry+time.Second {
		w.recent = w.recent[1:]
	}
	w.recent = append(w.recent, write{w.key(ex, r), ex.ID, ex.Start})
}

// rivalled reports whether the webhook had another call for the object at about that time.
func (w *writes) rivalled(ex *proxy.Exchange, r *webhook.Review) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := w.key(ex, r)
	return time.Since(ex.Start) > rivalry && !slices.ContainsFunc(w.recent, func(other write) bool { return other.id == ex.ID }) ||
		slices.ContainsFunc(w.recent, func(other write) bool {
			return other.object == key && other.id != ex.ID && other.at.Sub(ex.Start).Abs() < rivalry
		})
}

func metaOf(object json.RawMessage) metav1.ObjectMeta {
	var head metav1.PartialObjectMetadata
	_ = json.Unmarshal(object, &head) // empty metadata proves nothing, which is right
	return head.ObjectMeta
}

func resourceOf(r *webhook.Review) kube.Resource {
	return kube.Resource{
		GroupVersionResource: schema.GroupVersionResource(r.Resource), Subresource: r.SubResource,
		Namespaced: r.Namespace != "" && r.Resource.Resource != "namespaces",
	}
}

// readBack compares the patched object with the version that its write stored.
func (c *Checker) readBack(ctx context.Context, ex *proxy.Exchange, report analyze.Report) *records.Update {
	review := report.Review
	if review.SubResource != "" && review.SubResource != "status" && review.SubResource != "ephemeralcontainers" && review.SubResource != "resize" {
		return nil // what was patched is not the stored object
	}
	client := c.cluster()
	stored, err := storedBy(ctx, client, ex, review)
	if err == nil && c.writes.rivalled(ex, review) {
		err = errors.New("another call was for the same object at about that time")
	}
	if err != nil {
		return &records.Update{Stored: records.NotChecked + ": " + err.Error()}
	}
	doc := func(object json.RawMessage) jsondoc.Value { return jsondoc.WithoutNoise(jsondoc.Parse(object)) }
	lost := jsondoc.Lost(doc(review.Object), doc(report.Patched), doc(stored))
	// The API server moves a Secret's stringData into data.
	lost = slices.DeleteFunc(lost, func(change jsondoc.Change) bool { return review.IsSecret() && change.Path.Under("stringData") })
	if len(lost) == 0 {
		return &records.Update{Stored: "the stored object has the patch"}
	}
	u := &records.Update{Stored: "the stored object lacks part of the patch"}
	if !findings.Has(report.Findings, findings.PatchDiscardedByServer) {
		u.Findings = explainLoss(ctx, client, ex.Hook, report, lost)
	}
	return u
}

// storedBy returns the version of an object that a call's write made. It walks
// back from the current one, so a later edit cannot pass for a loss.
func storedBy(ctx context.Context, client *kube.Client, ex *proxy.Exchange, review *webhook.Review) (json.RawMessage, error) {
	collection, base := resourceOf(review).Path(review.Namespace), metaOf(review.OldObject).ResourceVersion
	var version json.RawMessage
	for pause := 150 * time.Millisecond; version == nil; pause *= 2 {
		if pause > 3*time.Second {
			return nil, errors.New("the write was refused later, or changed nothing")
		}
		time.Sleep(pause)
		current, err := kube.Into[json.RawMessage](ctx, client.Request(http.MethodGet, collection).Suffix(review.Name))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		if err == nil && metaOf(*current).ResourceVersion != base {
			version = *current
		}
	}
	for range 8 {
		at, err := strconv.ParseUint(metaOf(version).ResourceVersion, 10, 64)
		if err != nil {
			return nil, errors.New("this API has no history")
		}
		earlier, err := kube.Into[struct{ Items []json.RawMessage }](ctx, client.Request(http.MethodGet, collection).
			Param("fieldSelector", "metadata.name="+review.Name).Param("resourceVersion", fmt.Sprint(at-1)).Param("resourceVersionMatch", "Exact"))
		if err != nil {
			return nil, fmt.Errorf("reading the object's history: %w", err)
		}
		if len(earlier.Items) == 0 && base == "" || len(earlier.Items) == 1 && base != "" && metaOf(earlier.Items[0]).ResourceVersion == base {
			return version, madeBy(ctx, client, ex, review, metaOf(version))
		}
		if len(earlier.Items) != 1 {
			break
		}
		version = earlier.Items[0]
	}
	return nil, errors.New("the object has changed too often since")
}

// madeBy checks that the version is this call's and not another writer's.
func madeBy(ctx context.Context, client *kube.Client, ex *proxy.Exchange, review *webhook.Review, stored metav1.ObjectMeta) error {
	another := errors.New("the stored object is from another write")
	if !slices.EqualFunc(metaOf(review.Object).ManagedFields, stored.ManagedFields, func(a, b metav1.ManagedFieldsEntry) bool {
		return a.Manager == b.Manager && a.Subresource == b.Subresource && a.Time.Equal(b.Time)
	}) {
		return another
	}
	if review.Operation != "CREATE" || len(stored.ManagedFields) > 0 {
		return nil
	}
	// An object without fields has no managedFields, and so no time but its creation's.
	now, err := client.Now(ctx)
	if err == nil && now.Sub(stored.CreationTimestamp.Time) > time.Since(ex.Start)+2*time.Second {
		return another
	}
	return err
}
