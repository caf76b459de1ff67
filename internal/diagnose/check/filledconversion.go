package check

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/whdev/whdev/internal/base/jsondoc"
	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/diagnose/analyze"
	"github.com/whdev/whdev/internal/diagnose/check/fill"
	"github.com/whdev/whdev/internal/diagnose/findings"
	"github.com/whdev/whdev/internal/webhook"
)

// fillConversions fills the sample in each version of its CRD, and takes that through each other one.
func (c *Checker) fillConversions(ctx context.Context, original variant) error {
	head := webhook.HeadOf(original.object)
	versions := c.versionsOf(original)
	for _, from := range versions {
		sample := original.object
		if from != head.APIVersion {
			var err error
			_, sample, err = c.convert(ctx, original, from)
			if err != nil {
				return err
			}
		}
		if sample == nil {
			c.remark("%s %s: not filled, since the sample does not convert to it", head.Kind, path.Base(from))
			continue
		}
		for _, through := range versions {
			if err := c.fillRoundTrip(ctx, original.of(sample), through); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Checker) fillRoundTrip(ctx context.Context, sample variant, through string) error {
	head := webhook.HeadOf(sample.object)
	subject := fmt.Sprintf("%s %s through %s", head.Kind, path.Base(head.APIVersion), path.Base(through))
	schema := c.schemaOf(sample.object)
	switch {
	case head.APIVersion == through || c.filled[head.APIVersion+subject]:
		return nil
	case schema == nil:
		c.remark("%s: not filled, since its CRD has no valid schema for that version", subject)
		return nil
	}

	f := &filledTrips{Checker: c, sample: sample.named("with every field filled").towards(through), through: through}
	f.search = &search{sample: sample.object, props: schema.Props, validator: schema, try: f.try, doubts: f.doubts}
	f.search.round.SecondItems = true
	err := c.runSearch(ctx, f.search, subject)
	c.filled[head.APIVersion+subject] = f.search.coverage.blocked == "" && len(f.search.coverage.refused()) == 0
	if err != nil {
		return err
	}
	return f.report(ctx)
}

// filledTrips collects what the round trips of one search lose.
type filledTrips struct {
	*Checker
	sample  variant
	through string
	search  *search

	losses []filledLoss
	// survivors says of each guessed string that was sent whether it has come back from every trial of its round.
	survivors map[guess]bool
}

type guess struct {
	pointer string
	round   fill.Round
}

// filledLoss is a loss, with the trial that showed it first.
type filledLoss struct {
	analyze.Loss
	round  fill.Round
	plan   *fill.Plan
	object json.RawMessage
}

func (f *filledTrips) try(ctx context.Context, object json.RawMessage) (*refusal, error) {
	v := f.sample.of(object)
	result, err := f.thereAndBack(ctx, v, f.through)
	if err != nil {
		return nil, err
	}
	if result.hasFailed() {
		return conversionRefusal(v, result.call), nil
	}

	round := f.search.round
	for _, loss := range result.losses {
		isKnown := func(other filledLoss) bool {
			isSameChoice := other.round.Choice == round.Choice
			return slices.Equal(other.Path, loss.Path) && (isSameChoice || !f.survivesInOtherStyle(other))
		}
		if !slices.ContainsFunc(f.losses, isKnown) {
			f.losses = append(f.losses, filledLoss{Loss: loss, round: round, plan: f.search.plan, object: object})
		}
	}
	f.noteSurvivors(jsondoc.Parse(object), result.losses)
	return nil, nil
}

func (f *filledTrips) noteSurvivors(sent jsondoc.Value, losses []analyze.Loss) {
	if f.survivors == nil {
		f.survivors = map[guess]bool{}
	}
	for _, guessed := range f.search.plan.Guessed {
		_, wasSent := jsondoc.Lookup(sent, guessed...)
		isLost := slices.ContainsFunc(losses, func(loss analyze.Loss) bool { return guessed.Under(loss.Path...) })
		key := guess{pointer: guessed.Pointer(), round: f.search.round}
		if _, isKnown := f.survivors[key]; wasSent && (isLost || !isKnown) {
			f.survivors[key] = !isLost
		}
	}
}

// conversionRefusal counts an error that the webhook words itself as its right, and a crash as a fault.
// Many servers turn a crash into a status of 500.
func conversionRefusal(v variant, call *records.Call) *refusal {
	_, hasTrace := analyze.ParseTrace(call.Output)
	why := &refusal{reason: "the webhook refuses it: " + cmp.Or(call.Message, call.Body)}
	for _, f := range call.Findings {
		isOwnWords := f.Code == findings.ConversionFailsOnOneObject || f.Code == findings.HTTPErrorNotReview
		isFault := hasTrace || !isOwnWords || call.Status >= http.StatusInternalServerError
		if f.Severity == findings.Error && isFault {
			why.reason = reasonIsFailure
			why.fault = &failure{variant: v, trial: trial{feedBack: true}, hook: call.Hook, code: f.Code, call: call}
			break
		}
	}
	return why
}

func (f *filledTrips) doubts() bool {
	isOfThisChoice := func(loss filledLoss) bool { return loss.round.Choice == f.search.round.Choice }
	covered := &f.search.coverage
	return covered.hasNewRefusals() || covered.blocked != "" || slices.ContainsFunc(f.newLosses(), isOfThisChoice)
}

// newLosses leaves out what is reported already, and a guessed string that came back in another style:
// the first was then no value that the field is meant for. A field of several items counts once.
func (f *filledTrips) newLosses() []filledLoss {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(f.losses), func(loss filledLoss) bool {
		key := lossKeys(loss.object, f.through, []analyze.Loss{loss.Loss})[0]
		if seen[key] || f.isReported(key) || f.survivesInOtherStyle(loss) {
			return true
		}
		seen[key] = true
		return false
	})
}

func (f *filledTrips) survivesInOtherStyle(loss filledLoss) bool {
	pointer := loss.Path.Pointer()
	for survivor, hasSurvived := range f.survivors {
		isWithin := survivor.pointer == pointer || strings.HasPrefix(survivor.pointer, pointer+"/")
		isOnlyRestyled := survivor.round.Choice == loss.round.Choice && survivor.round.Style != loss.round.Style
		if hasSurvived && isWithin && isOnlyRestyled {
			return true
		}
	}
	return false
}

// report makes one failure that names each lost field. Its input has only those, if that shows them.
func (f *filledTrips) report(ctx context.Context) error {
	found := f.newLosses()
	if len(found) == 0 {
		return nil
	}
	var losses []analyze.Loss
	var paths []jsondoc.Path
	for _, loss := range found {
		losses = append(losses, loss.Loss)
		paths = append(paths, loss.Path)
	}

	v := f.sample.of(withOnly(found[0].plan, paths))
	result, err := f.thereAndBack(ctx, v, f.through)
	if err == nil && len(result.losses) == 0 {
		v = f.sample.of(found[0].object)
		result, err = f.thereAndBack(ctx, v, f.through)
	}
	if err != nil {
		return err
	}
	result.call.Apply(&records.Update{Findings: []findings.Finding{analyze.Lossy(path.Base(f.through), losses)}})
	f.failures = append(f.failures, &failure{
		variant:    v.named(fmt.Sprintf("%s, from %s to %s and back", v.name, result.call.From, result.call.To)),
		hook:       result.call.Hook,
		code:       findings.ConversionLossy,
		call:       result.call,
		needsCheck: true,
		isShrunk:   true,
		lost:       lossKeys(v.object, f.through, losses),
	})
	return nil
}
