package reload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/whdev/whdev/internal/local/process"
)

// maxGeneratorRuns bounds the runs for one reload, since a generator may rewrite its own input each time.
const maxGeneratorRuns = 3

// Generate runs the options' generator once, before there is a Supervisor.
func Generate(ctx context.Context, options Options) error {
	if err := newLauncher(options).runStep(ctx, generateRole, process.Shell(options.Generate)); err != nil {
		return fmt.Errorf("--generate failed: %w; fix it and start again", err)
	}
	return nil
}

// generate runs the generator if the saved files call for that, or if its last run failed. A newer save
// does not end a run, which would leave half-written files. It is followed by another.
func (s *Supervisor) generate(ctx context.Context, saved []string) (took time.Duration, err error) {
	s.owesGenerating = s.owesGenerating || slices.ContainsFunc(saved, s.sources.isGeneratorInput)
	if !s.owesGenerating {
		return 0, nil
	}
	begun := time.Now()
	s.setState("generating")
	for range maxGeneratorRuns {
		s.sources.beginGenerating()
		err = s.runStep(ctx, generateRole, process.Shell(s.Generate))
		wasSaved := s.sources.endGenerating(ctx)
		s.owesGenerating = wasSaved || err != nil
		if !wasSaved {
			break
		}
	}
	return time.Since(begun), err
}

// remarkOnManifests comes after a reload, since a command such as "make run" generates them itself.
func (s *Supervisor) remarkOnManifests() {
	if files := s.sources.outdating(); len(files) > 0 {
		s.Report.Warn("the manifests are stale: a marker or a type has changed in %s; "+
			"run make manifests generate, or start whdev with --generate 'make manifests generate'", describe(files))
	}
}
