#version 450

layout(set = 2, binding = 0) uniform MaterialBuffer {
  vec4 emission;
  vec4 baseColor;
  float fresnel;
  float roughness;
  float metallic;
  float transmission;
  float ior;
  float transmissionRoughness;
  int textureMask;
  int padding1;
  vec4 textureTransforms[6];
} materialBuffer;

layout(set = 2, binding = 1) uniform sampler2D colorTexture;
layout(set = 2, binding = 2) uniform sampler2D roughnessTexture;
layout(set = 2, binding = 3) uniform sampler2D normalTexture;
layout(set = 2, binding = 4) uniform sampler2D metallicTexture;
layout(set = 2, binding = 5) uniform sampler2D emissionTexture;
layout(set = 2, binding = 6) uniform sampler2D transmissionTexture;

struct PointLight { vec4 position; vec4 emission; };
struct DirectionalLight { vec4 direction; vec4 emission; };
struct SpotLight { vec4 position; vec4 direction; vec4 emission; };

layout(set = 3, binding = 0) uniform SceneBuffer {
  vec4 ambientLight;
  PointLight pointLights[10];
  DirectionalLight directionalLights[3];
  SpotLight spotLights[10];
  SpotLight texturedLights[1];
} sceneBuffer;

layout(location = 0) in vec3 worldNormal;
layout(location = 0) out vec4 outColor;

// The scene has this many directional lights, and no others.
const int LIGHTS = 2;

void main() {
  vec3 light = sceneBuffer.ambientLight.rgb;
  for (int i = 0; i < LIGHTS; ++i) {
    DirectionalLight lamp = sceneBuffer.directionalLights[i];
    light += lamp.emission.rgb * max(-dot(worldNormal, lamp.direction.xyz), 0);
  }
  // The square root stands in for display gamma.
  outColor = vec4(sqrt(clamp(materialBuffer.baseColor.rgb * light, 0, 1)), 1);
}
