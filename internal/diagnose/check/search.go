package check

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/whdev/whdev/internal/diagnose/check/fill"
	"github.com/whdev/whdev/internal/webhook/crdschema"
)

// One field that is refused must not hide the others. So a search tries them all at once, halves
// each group that is refused, and tries what is left over in other company.

const (
	// maxTrials bounds the objects that are tried for one sample. One that kills or
	// hangs the webhook counts as costlyTrial.
	maxTrials   = 2000
	costlyTrial = 150
	// maxChoices bounds the rounds for a schema with a long enum.
	maxChoices = 12
)

// refusal is why an object got no further.
type refusal struct {
	// reason follows a field's name in a remark.
	reason string
	// fault is set if the webhook broke, and did not just say no.
	fault *failure
}

// search fills one sample.
type search struct {
	sample json.RawMessage
	props  *fill.Schema
	// validator is nil for a built-in kind.
	validator *crdschema.Schema
	// try sends a valid object, and returns nil if the webhook takes it.
	try func(ctx context.Context, object json.RawMessage) (*refusal, error)
	// doubts reports whether another style of guessed strings could clear up something about the round's choice.
	doubts func() bool

	// These are the current round's. Taken are indexes of its fields.
	round fill.Round
	plan  *fill.Plan
	taken []int

	// ownErrors are what the schema holds against the sample itself.
	ownErrors field.ErrorList
	trials    int
	faults    []*failure
	coverage  coverage
}

func (s *search) run(ctx context.Context) error {
	s.ownErrors = s.validator.Validate(ctx, s.sample)
	s.coverage.choices = 1
	for choice := 0; choice < min(s.coverage.choices, maxChoices) && s.trials < maxTrials; choice++ {
		s.round.Choice = choice
		if err := s.runChoice(ctx); err != nil {
			return err
		}
	}
	return nil
}

// runChoice changes nothing but the guessed strings between its rounds, so that only they can explain a difference.
func (s *search) runChoice(ctx context.Context) error {
	s.coverage.choicesTried++
	for style := 0; style < fill.Styles && s.trials < maxTrials; style++ {
		s.round.Style = style
		s.plan = fill.New(s.sample, s.props, s.round)
		s.coverage.expect(s.plan)
		if err := s.runRound(ctx); err != nil {
			return err
		}
		if !s.doubts() {
			break
		}
	}
	return nil
}

func (s *search) runRound(ctx context.Context) error {
	pending := make([]int, len(s.plan.Fields))
	for i := range pending {
		pending[i] = i
	}
	s.taken = nil
	whole, err := s.offer(ctx, pending)
	if whole == nil || err != nil {
		return err
	}
	bare, err := s.offer(ctx, nil)
	if bare != nil || err != nil { // then no field is to blame
		s.blameAll(whole, bare)
		return err
	}

	err = s.narrowDown(ctx, pending)
	if len(s.faults) == 0 { // the webhook may be gone, or fail only now and then
		s.blameAll(whole, nil)
	}
	return err
}

// narrowDown takes as many of the fields as go together, and then the same of the rest, until none is taken.
func (s *search) narrowDown(ctx context.Context, pending []int) error {
	for len(pending) > 0 {
		s.taken = nil
		refused, err := s.grow(ctx, pending)
		if err != nil || len(refused) == len(pending) {
			return err
		}
		pending, err = s.grow(ctx, refused) // one may need a field that came after it
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *search) blameAll(whole, bare *refusal) {
	if whole.fault != nil {
		s.faults = append(s.faults, whole.fault)
	}
	if bare != nil {
		s.coverage.blocked = bare.reason
	}
}

// grow adds to the taken fields as many of a list as it can. It returns those that are worth another try.
func (s *search) grow(ctx context.Context, fields []int) (refused []int, _ error) {
	// waits says of each field that is out whether it may be tried again. Its children share that.
	waits := map[int]bool{}
	groups := [][]int{fields}
	for len(groups) > 0 && s.trials < maxTrials {
		group := s.withoutOrphans(groups[0], waits)
		groups = groups[1:]
		if len(group) == 0 {
			continue
		}
		why, err := s.offer(ctx, group)
		switch {
		case err != nil:
			return nil, err
		case why == nil:
		case len(group) > 1 && s.trials < maxTrials:
			groups = slices.Insert(groups, 0, group[:len(group)/2], group[len(group)/2:])
		default:
			waits[group[0]] = why.fault == nil
			s.blame(group, why)
		}
	}
	return slices.DeleteFunc(slices.Clone(fields), func(index int) bool { return !waits[index] }), nil
}

// withoutOrphans moves the fields whose parent is out from a group to waits.
func (s *search) withoutOrphans(group []int, waits map[int]bool) (kept []int) {
	for _, index := range group {
		if parentWaits, isOut := waits[s.plan.Fields[index].Parent]; isOut {
			waits[index] = parentWaits
		} else {
			kept = append(kept, index)
		}
	}
	return kept
}

// blame notes why a group was refused. It is one field, unless the trials have run out.
func (s *search) blame(group []int, why *refusal) {
	path := s.plan.Fields[group[0]].Path
	if len(group) == 1 {
		s.coverage.refuse(s.plan.Fields[group[0]], why.reason)
	}
	if why.fault == nil {
		return
	}
	if len(group) == 1 {
		why.fault.variant = why.fault.named("with " + path.String() + " added")
		why.fault.added = path
	}
	s.faults = append(s.faults, why.fault)
}

// offer tries the taken fields with some more, which then are taken too, unless there is a refusal.
func (s *search) offer(ctx context.Context, more []int) (*refusal, error) {
	s.trials++
	fields := s.plan.WithParents(slices.Concat(s.taken, more))
	object := s.plan.With(fields)
	for _, problem := range s.validator.Validate(ctx, object) {
		isSame := func(own *field.Error) bool { return own.Field == problem.Field && own.Detail == problem.Detail }
		if !slices.ContainsFunc(s.ownErrors, isSame) {
			return &refusal{reason: "no value was found that the schema takes: " + problem.Error()}, nil
		}
	}

	why, err := s.try(ctx, object)
	switch {
	case err != nil:
		return nil, err
	case why == nil:
		s.taken = fields
		s.coverage.cover(s.plan, fields)
	case why.fault != nil && why.fault.isCostly():
		s.trials += costlyTrial
	}
	return why, nil
}
