// Package debuglog writes a run's debug.log: what whdev itself did, step by step, so that a failure
// can be explained afterwards. Users attach that file to bug reports. So nothing that can hold a
// secret is logged: no token, no body of a call, and no arguments or output of the user's command.
package debuglog

import (
	"os"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// File is the log's name in a run's directory.
const File = "debug.log"

// Sampling bounds the file while a link is down. These are the entries with one message that
// are written each minute.
const (
	ownPerMinute      = 60
	clientGoPerMinute = 5
)

// Log is an open debug log.
type Log struct {
	*zap.Logger
	file *os.File
}

// Open appends to the file at path. If it cannot, the Log writes nothing: no run fails for its log.
func Open(path string) Log {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return Log{Logger: zap.NewNop()}
	}
	return Log{Logger: newLogger(file, ownPerMinute), file: file}
}

func newLogger(file *os.File, perMinute int) *zap.Logger {
	core := zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), file, zap.InfoLevel)
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Minute, perMinute, 0), zap.ErrorOutput(file))
}

// CaptureClientGo sends what client-go logs to the file too.
func (l Log) CaptureClientGo() {
	if l.file != nil {
		klog.SetLogger(zapr.NewLogger(newLogger(l.file, clientGoPerMinute).Named("client-go")))
	}
}

// Close closes the file. Later entries are dropped.
func (l Log) Close() {
	if l.file != nil {
		_ = l.file.Close()
	}
}
