package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/cluster/metadata"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

// safeDowngrade is the UpgradeType that version 0 spells as AllowDowngrade.
const safeDowngrade = 2

func (a *Admin) updateFeatures(c *Call, req *kmsg.UpdateFeaturesRequest) *kmsg.UpdateFeaturesResponse {
	// Version 0 is forwarded as the newest, so it is translated both ways here.
	for i, u := range req.FeatureUpdates {
		if u.AllowDowngrade {
			req.FeatureUpdates[i].UpgradeType = safeDowngrade
		}
	}
	resp := forwarded(a.Router, a.finalizeFeatures, refuseUpdateFeatures)(c, req)
	resp.Results = nil
	if resp.ErrorCode == 0 {
		for _, u := range req.FeatureUpdates {
			resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: u.Feature})
		}
	}
	return resp
}

func (a *Admin) finalizeFeatures(c *Call, req *kmsg.UpdateFeaturesRequest) (*kmsg.UpdateFeaturesResponse, error) {
	if err := c.Require(auth.Alter, auth.Cluster); err != nil {
		return nil, err
	}
	return kmsg.NewPtrUpdateFeaturesResponse(), a.Controller.UpdateFeatures(c.Context(), req)
}

func refuseUpdateFeatures(_ *kmsg.UpdateFeaturesRequest, err error) *kmsg.UpdateFeaturesResponse {
	return &kmsg.UpdateFeaturesResponse{ErrorCode: protocol.Code(err), ErrorMessage: protocol.Message(err)}
}

// FeaturesOf returns what ApiVersions says on a node with that image.
func FeaturesOf(image *metadata.Image) Features {
	features := Features{Epoch: int64(image.Offset)}
	for _, f := range metadata.SupportedFeatures() {
		features.Supported = append(features.Supported, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: f.Min, MaxVersion: f.Max})
	}
	for f := range image.Features() {
		features.Finalized = append(features.Finalized, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.Name, MinVersionLevel: f.Level, MaxVersionLevel: f.Level})
	}
	return features
}
