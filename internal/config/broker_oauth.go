package config

import (
	"slices"
	"strings"
)

// The settings of OAUTHBEARER. They too can be given for one listener.
var (
	JWKSURL = broker("sasl.oauthbearer.jwks.endpoint.url", anyText(), null,
		"The `https:`, `http:` or `file:` address of the keys that sign tokens.")
	JWKSRefresh = broker("sasl.oauthbearer.jwks.endpoint.refresh.ms", millis(long(1)), "3600000",
		"How often those keys are fetched again, and so how long a withdrawn one still works.")
	TokenIssuer      = broker("sasl.oauthbearer.expected.issuer", anyText(), null, "The `iss` that a token must have.")
	TokenAudience    = broker("sasl.oauthbearer.expected.audience", listOf(), null, "The audiences of which a token's `aud` must have one.")
	AnyTokenIssuer   = broker("sasl.oauthbearer.allow.unverified.issuer", boolean(), "false", "Whether a node may start without an expected issuer.")
	AnyTokenAudience = broker("sasl.oauthbearer.allow.unverified.audience", boolean(), "false", "Whether a node may start without an expected audience.")
	TokenSkewSeconds = broker("sasl.oauthbearer.clock.skew.seconds", integer(0), "30", "How far the issuer's clock may be from this node's.")
	TokenSubject     = broker("sasl.oauthbearer.sub.claim.name", anyText(), "sub", "The claim that names the user.")

	TokenURL = broker("sasl.oauthbearer.token.endpoint.url", anyText(), null,
		"Where this node gets a token to log in to others, or a `file:` that holds one.")
	OAuthClientID     = broker("sasl.oauthbearer.client.credentials.client.id", anyText(), null, "Its client id there, in place of the login module's `clientId`.")
	OAuthClientSecret = broker("sasl.oauthbearer.client.credentials.client.secret", password(), null, "Its secret, in place of `clientSecret`.")
	OAuthScope        = broker("sasl.oauthbearer.scope", anyText(), null, "The scope that it asks for, in place of `scope`.")
)

// isKafkaOAuthClass recognizes the classes of Kafka's own whose work Millrace does.
func isKafkaOAuthClass(class string, names ...string) bool {
	name, ok := strings.CutPrefix(class, "org.apache.kafka.common.security.oauthbearer.")
	return ok && slices.Contains(names, strings.TrimPrefix(name, "secured."))
}
