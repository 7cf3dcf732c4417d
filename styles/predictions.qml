<!DOCTYPE qgis>
<!-- The model's own outlines, against which corrections are found. Nobody edits them. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Fields|Forms" readOnly="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="all" symbol="0" label="As the model drew it" scalemaxdenom="2500"
            filter="coalesce(current, true)"/>
    </rules>
    <symbols>
      <symbol name="0" type="fill">
        <layer class="SimpleFill">
          <Option type="Map">
            <Option type="QString" name="color" value="255,255,255,0"/><Option type="QString" name="style" value="no"/>
            <Option type="QString" name="outline_color" value="255,255,255,255"/>
            <Option type="QString" name="outline_width" value="0.25"/>
            <Option type="QString" name="outline_style" value="dot"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <aliases>
    <alias field="kind" name="Kind"/>
    <alias field="severity" name="Severity"/>
    <alias field="area_m2" name="Area (m²)"/>
    <alias field="length_m" name="Length (m)"/>
    <alias field="width_mm" name="Width (mm)"/>
    <alias field="confidence" name="Confidence"/>
    <alias field="gray_ratio" name="Gray ratio"/>
    <alias field="pixel_mm" name="Pixel on the ground (mm)"/>
    <alias field="frame" name="Frame"/>
  </aliases>
  <editorlayout>tablayout</editorlayout>
  <attributeEditorForm>
    <attributeEditorField name="kind" showLabel="1"/>
    <attributeEditorField name="severity" showLabel="1"/>
    <attributeEditorField name="area_m2" showLabel="1"/>
    <attributeEditorField name="length_m" showLabel="1"/>
    <attributeEditorField name="width_mm" showLabel="1"/>
    <attributeEditorField name="confidence" showLabel="1"/>
    <attributeEditorField name="gray_ratio" showLabel="1"/>
    <attributeEditorField name="pixel_mm" showLabel="1"/>
    <attributeEditorField name="frame" showLabel="1"/>
  </attributeEditorForm>
  <previewExpression>replace(coalesce(kind, 'kind not set'), '_', ' ')</previewExpression>
</qgis>
