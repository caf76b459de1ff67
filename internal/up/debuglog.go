package up

import (
	"os"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// startDebugLog sends what client-go logs to a file, and keeps it off the
// terminal. Sampling bounds the file while a link is down.
func startDebugLog(path string) (stop func()) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return func() {}
	}
	core := zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), file, zap.InfoLevel)
	klog.SetLogger(zapr.NewLogger(zap.New(zapcore.NewSamplerWithOptions(core, time.Minute, 5, 0), zap.ErrorOutput(file))))
	return func() { _ = file.Close() }
}
