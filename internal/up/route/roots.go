package route

import "github.com/whdev/whdev/tunnel/wire"

// withPublicRoots adds this machine's roots if a webhook has no caBundle, since the relay's image may have none.
func withPublicRoots(config wire.Config) wire.Config {
	lacksBundle := false
	for _, upstream := range config.Upstreams {
		lacksBundle = lacksBundle || len(upstream.CAPEM) == 0
	}
	for _, split := range config.Splits {
		if split.Installed != nil && len(split.Installed.CAPEM) == 0 {
			lacksBundle = true
		}
	}
	if lacksBundle {
		config.PublicRoots = systemRoots()
	}
	return config
}
