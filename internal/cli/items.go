package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/whdev/whdev/internal/calls/records"
	"github.com/whdev/whdev/internal/calls/replay"
	"github.com/whdev/whdev/internal/local/state"
	"github.com/whdev/whdev/internal/webhook/manifests"
)

// This file reads what replay and check send.

// itemStream visits items one at a time, and stops at the first error.
type itemStream func(visit func(replay.Item) error) error

func streamOf(items []replay.Item) itemStream {
	return func(visit func(replay.Item) error) error {
		for _, item := range items {
			if err := visit(item); err != nil {
				return err
			}
		}
		return nil
	}
}

func concatenated(streams []itemStream) itemStream {
	return func(visit func(replay.Item) error) error {
		for _, stream := range streams {
			if err := stream(visit); err != nil {
				return err
			}
		}
		return nil
	}
}

func (s itemStream) collect() (items []replay.Item, err error) {
	err = s(func(item replay.Item) error {
		items = append(items, item)
		return nil
	})
	return items, err
}

// openCalls also finds the source run, which without calls is the named one or this directory's latest.
func (s *sender) openCalls(names []string) (streams []itemStream, err error) {
	dir, err := state.Locate()
	switch {
	case len(names) == 0 && s.runID != "":
		_, s.source, err = findRun(s.runID)
		return nil, err
	case len(names) == 0 && err == nil:
		s.source = records.RunFromHere(dir)
		return nil, nil
	case len(names) == 0:
		return nil, nil
	case err != nil:
		return nil, err
	}

	selections, err := records.Select(dir, s.runID, names...)
	for _, selection := range selections {
		s.source = cmp.Or(s.source, selection.Run)
		streams = append(streams, func(visit func(replay.Item) error) error {
			return selection.Each(func(call *records.Call) error {
				item := replay.FromCall(fmt.Sprint("call ", call.ID), call)
				item.Request.Hook.Path = cmp.Or(s.project.Path, call.Path)
				return visit(item)
			})
		})
	}
	return streams, err
}

// openFiles reads files at once, so that a mistake in one sends nothing, and standard input as it arrives.
func (s *sender) openFiles(reader manifests.Reader) (streams []itemStream, err error) {
	for _, file := range s.files {
		if file == manifests.Stdin {
			streams = append(streams, s.streamStdin(reader))
			continue
		}
		items, err := s.project.Read(reader, []string{file})
		if err != nil {
			return nil, err
		}
		if s.refusesStored && hasSeveralStored(items) {
			return nil, storedObjectsError(file)
		}
		streams = append(streams, streamOf(items))
	}
	return streams, nil
}

func (s *sender) streamStdin(reader manifests.Reader) itemStream {
	return func(visit func(replay.Item) error) error {
		return s.project.Stream(reader, func(item replay.Item) error {
			if s.refusesStored && item.StoredUID != "" {
				return storedObjectsError("stdin")
			}
			return visit(item)
		})
	}
}

// hasSeveralStored tells a dump of a cluster from one saved object that is being debugged.
func hasSeveralStored(items []replay.Item) bool {
	first := map[string]string{} // by file
	return slices.ContainsFunc(items, func(item replay.Item) bool {
		first[item.Name] = cmp.Or(first[item.Name], item.StoredUID)
		return item.StoredUID != "" && item.StoredUID != first[item.Name]
	})
}

func storedObjectsError(source string) error {
	return errors.New(source + " has objects that were read from a cluster, and replay cannot tell what the " +
		"webhooks make of those: it would send them as new, past selectors and matchConditions, and pass a denial. " +
		"Run whdev audit -A, or -n NAMESPACE. To debug one object, save it to a file, and name that with -f")
}

// interruptible ends a read that waits on a pipe, which no signal does. It reads nothing before its own first read.
type interruptible struct {
	ctx   context.Context //nolint:containedctx // Read takes none
	from  io.Reader
	piped *io.PipeReader
}

func (r *interruptible) Read(into []byte) (int, error) {
	if r.piped == nil {
		piped, writer := io.Pipe()
		r.piped = piped
		context.AfterFunc(r.ctx, func() { writer.CloseWithError(context.Cause(r.ctx)) })
		go func() {
			_, err := io.Copy(writer, r.from)
			writer.CloseWithError(err)
		}()
	}
	return r.piped.Read(into)
}
