package reload

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// sources judges saved files: which call for a build, which for the generator, and which leave the
// manifests stale. It is for one goroutine at a time.
type sources struct {
	watcher *Watcher
	// goBuild is nil if every save counts.
	goBuild *goBuild
	// generates says that there is a generator, and manifests are the files that one would write.
	generates bool
	manifests []string
	// generatorsPaths are those on its command line.
	generatorsPaths []string
	// needsBuild says that an input of the build has changed since the process last started.
	needsBuild bool

	// saved has the Go files as they are now, and generated as the generator last saw them.
	saved, generated shapes
	// savedAt is when a shape last changed.
	savedAt time.Time
	// reshaped are the files of the saves that changed a shape, since outdating was last asked.
	reshaped []string
	// byHand has the files that the user has been seen to save.
	byHand map[string]bool
}

func newSources(options Options, watcher *Watcher) *sources {
	saved := readShapes(watcher.files())
	s := &sources{
		watcher:         watcher,
		generates:       options.Generate != "",
		manifests:       options.Manifests,
		generatorsPaths: namedPaths([]string{options.Generate}),
		saved:           saved,
		generated:       maps.Clone(saved),
		byHand:          map[string]bool{},
	}
	if options.OnlyBuildInputs {
		s.goBuild = newGoBuild(options, func(files []string) {
			if err := watcher.addBuildInputs(files); err != nil {
				options.Report.Warn("%v", err)
			}
		})
	}
	return s
}

// keepListed has the build's inputs listed in the background, so that all of them are watched.
func (s *sources) keepListed(ctx context.Context) {
	if s.goBuild != nil {
		s.goBuild.refresh(ctx)
	}
}

// note takes in a save by the user, and returns those of its files that call for a reload.
func (s *sources) note(ctx context.Context, files []string) (relevant []string) {
	s.readAgain(files)
	if slices.ContainsFunc(files, isGoFile) { // its package may have been imported before it was there
		s.outdateListing()
	}
	for _, file := range files {
		s.byHand[file] = true
		isBuildInput := s.isBuildInput(ctx, file)
		s.needsBuild = s.needsBuild || isBuildInput
		if isBuildInput || s.isGeneratorInput(file) {
			relevant = append(relevant, file)
		}
	}
	if relevant != nil {
		s.outdateListing()
	}
	return relevant
}

func (s *sources) isBuildInput(ctx context.Context, file string) bool {
	return s.goBuild == nil || s.goBuild.reads(ctx, file)
}

func (s *sources) outdateListing() {
	if s.goBuild != nil {
		s.goBuild.outdate()
	}
}

func (s *sources) readAgain(files []string) {
	if !s.generates && s.lastGenerated().After(s.savedAt) { // the user has run the generator since
		s.generated = maps.Clone(s.saved)
	}
	before := maps.Clone(s.saved)
	s.saved.update(files)
	if len(s.saved.changedSince(before, files)) > 0 {
		s.savedAt = cmp.Or(newest(files), time.Now()) // a deleted file has no time
		s.reshaped = union(s.reshaped, files)
	}
}

func (s *sources) usesControllerGen() bool { return s.saved.has(controllerGenMarker) }

// isGeneratorInput knows what controller-gen reads of Go files. Any other generator may read any code.
func (s *sources) isGeneratorInput(file string) bool {
	switch {
	case !s.generates:
		return false
	case s.goBuild != nil && isSample(file):
		return isAmong(file, s.generatorsPaths) || isAmong(file, s.goBuild.named)
	case isGoFile(file) && s.usesControllerGen():
		return len(s.saved.changedSince(s.generated, []string{file})) > 0
	}
	return true
}

// beginGenerating notes what the generator is about to see.
func (s *sources) beginGenerating() { s.generated = maps.Clone(s.saved) }

// endGenerating takes in all that was written meanwhile, which the next build will read. It reports
// whether that has a save by the user, and not only the generator's own output.
func (s *sources) endGenerating(ctx context.Context) (wasSaved bool) {
	written := s.watcher.takePending(ctx)
	s.saved.update(written)
	isBuildInput := func(file string) bool { return s.isBuildInput(ctx, file) }
	s.outdateListing()
	s.needsBuild = s.needsBuild || slices.ContainsFunc(written, isBuildInput)
	return slices.ContainsFunc(written, func(file string) bool {
		isJudgedByShape := isGoFile(file) && s.usesControllerGen()
		isUsers := isJudgedByShape || s.byHand[file]
		return isUsers && s.isGeneratorInput(file)
	})
}

// outdating returns the files whose latest saves have left the manifests stale.
func (s *sources) outdating() []string {
	files := s.reshaped
	s.reshaped = nil
	if s.generates || !s.usesControllerGen() || s.lastGenerated().After(s.savedAt) {
		return nil
	}
	return s.saved.changedSince(s.generated, files)
}

// lastGenerated is when controller-gen last wrote a manifest, which it does even if nothing has changed.
func (s *sources) lastGenerated() time.Time {
	crds, _ := filepath.Glob("config/crd/bases/*.yaml") // the pattern is valid
	return newest(slices.Concat(s.manifests, crds, []string{"config/webhook/manifests.yaml", "config/rbac/role.yaml"}))
}

// newest is the latest time at which one of the files was written.
func newest(files []string) (latest time.Time) {
	for _, file := range files {
		info, err := os.Stat(file)
		if err == nil && !info.IsDir() && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}
